defaults:
  - override /protocol@_global_.protocol: fair

_target_: data.Group
group: s3  # z2, z5, s3, a5 or s5
test_repeat: 0.0  # how often a step of a held-out problem is one fixed element
examples: null
train_share: 0.9

meta:
  limits:
    test_repeat: [0, 0.99]
    examples: [1, 20000000]
    train_share: [0.01, 0.99]
  implied: {test_repeat: 0.0}
