defaults:
  - override /protocol@_global_.protocol: fair

_target_: data.SelectiveCopy
digits: 4
examples: null
train_share: 0.9

meta:
  limits:
    digits: [1, 256]
    examples: [1, 20000000]
    train_share: [0.01, 0.99]
  implied: {examples: null, train_share: 0.9}
