defaults:
  - override /protocol@_global_.protocol: paper

_target_: data.Addition
decoys: fresh
operands: ends  # or marked
equals: false
digits: 2
split: ordered  # or unordered

meta:
  limits:
    digits: [1, 9]
  implied: {operands: ends, equals: false, digits: 2, split: ordered}
