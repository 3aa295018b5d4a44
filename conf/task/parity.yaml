defaults:
  - override /protocol@_global_.protocol: fair

_target_: data.Parity
