defaults:
  - override /protocol@_global_.protocol: fair

_target_: data.Induction
vocabulary: 16
examples: null
train_share: 0.9

meta:
  limits:
    vocabulary: [4, 8192]
    examples: [1, 20000000]
    train_share: [0.01, 0.99]
