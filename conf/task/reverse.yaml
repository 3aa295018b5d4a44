defaults:
  - override /protocol@_global_.protocol: fair

_target_: data.Reverse
vocabulary: 2
examples: null
train_share: 0.9

meta:
  limits:
    vocabulary: [2, 32768]
    examples: [1, 20000000]
    train_share: [0.01, 0.99]
