_target_: torch.optim.Muon
momentum: 0.95
nesterov: true
adjust_lr_fn: match_rms_adamw  # so that one rate suits both optimisers

meta:
  matrices_only: true  # embeddings, the head, biases and gains go to AdamW
  limits:
    momentum: [0, 0.9999]
