defaults:
  - override /protocol@_global_.protocol: fair

_target_: data.Recall
keys: 32
values: 10

meta:
  limits:
    keys: [2, 1024]
    values: [2, 1024]
