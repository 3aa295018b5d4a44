defaults:
  - override /protocol@_global_.protocol: fair

_target_: data.Arithmetic
modulus: 5
brackets: false
examples: null
train_share: 0.9

meta:
  limits:
    modulus: [2, 1024]
    examples: [1, 20000000]
    train_share: [0.01, 0.99]
