defaults:
  - override /protocol@_global_.protocol: fair

_target_: data.ModularAddition
modulus: 113
examples: null
train_share: 0.3

meta:
  limits:
    modulus: [3, 1024]
    examples: [1, 20000000]
    train_share: [0.01, 0.99]
