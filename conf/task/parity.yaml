defaults:
  - override /protocol@_global_.protocol: fair

_target_: data.Parity
examples: null
train_share: 0.9

meta:
  limits:
    examples: [1, 20000000]
    train_share: [0.01, 0.99]
  implied: {examples: null, train_share: 0.9}
