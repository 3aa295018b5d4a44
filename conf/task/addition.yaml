defaults:
  - override /protocol@_global_.protocol: paper

_target_: data.Addition
decoys: fresh
operands: ends  # or marked
equals: false
digits: 2
split: ordered  # or unordered, problems
examples: null
train_share: 0.9

meta:
  limits:
    digits: [1, 9]
    examples: [1, 20000000]
    train_share: [0.01, 0.99]
  implied: {operands: ends, equals: false, digits: 2, split: ordered, examples: null, train_share: 0.9}
