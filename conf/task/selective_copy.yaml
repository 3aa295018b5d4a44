defaults:
  - override /protocol@_global_.protocol: fair

_target_: data.SelectiveCopy
digits: 4

meta:
  limits:
    digits: [1, 256]
