_target_: torch.optim.SGD
momentum: 0.9
nesterov: false
weight_decay: 0.0  # SGD adds it to the gradient, where the protocol's would be far too strong

meta:
  elementwise: true
  limits:
    momentum: [0, 0.9999]
    weight_decay: [0, 100]
