defaults:
  - override /protocol@_global_.protocol: fair

_target_: data.FuzzyRecall
vocabulary: 16
motif: 3  # the most tokens in a key or a value
examples: null
train_share: 0.9

meta:
  limits:
    vocabulary: [6, 1024]
    motif: [1, 6]
    examples: [1, 20000000]
    train_share: [0.01, 0.99]
