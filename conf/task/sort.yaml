defaults:
  - override /protocol@_global_.protocol: fair

_target_: data.Sort
vocabulary: 5
examples: null
train_share: 0.9

meta:
  limits:
    vocabulary: [2, 256]
    examples: [1, 20000000]
    train_share: [0.01, 0.99]
