# @package _global_
# The scorecard at level=full.
defaults: [scorecard, _self_]

batch_size: 256
size: 500000
precision: auto
evaluate_every: 500

protocol:
  warmup_steps: 300
  evaluated: 1000

  meta:
    every_model: {width: 128}
