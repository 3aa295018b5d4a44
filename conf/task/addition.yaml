defaults:
  - override /protocol@_global_.protocol: paper

_target_: data.Addition
decoys: fresh
