defaults:
  - override /protocol@_global_.protocol: fair

_target_: data.Recall
keys: 32
values: 10
examples: null
train_share: 0.9

meta:
  limits:
    keys: [2, 1024]
    values: [2, 1024]
    examples: [1, 20000000]
    train_share: [0.01, 0.99]
  implied: {examples: null, train_share: 0.9}
