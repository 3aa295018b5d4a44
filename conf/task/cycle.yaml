defaults:
  - override /protocol@_global_.protocol: fair

_target_: data.Cycle
places: 5
examples: null
train_share: 0.9

meta:
  limits:
    places: [3, 1024]
    examples: [1, 20000000]
    train_share: [0.01, 0.99]
