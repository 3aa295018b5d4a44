# An optimiser gets `lr`, and the protocol's `betas` and `weight_decay` if it takes them.
_target_: torch.optim.AdamW

meta:
  elementwise: true  # so one call can serve all of a pack's members that share a rate
