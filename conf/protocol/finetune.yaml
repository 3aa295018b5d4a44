# @package _global_
n: 128  # the most tokens of a text
epochs: 20
lr: 1.0e-3
batch_size: 8

protocol:
  shuffle: true
  warmup_targets: 0
  warmup_steps: 10
  schedule: cosine
  cosine_epochs: ${epochs}
  floor: 0.1
  betas: [0.9, 0.999]
  weight_decay: 0.01
  clip: 1.0
  validation: 0.1

  meta:
    family: finetune
    exceptions:
      - when: {start: [large]}
        set: {lr: 1.0e-4, epochs: 4}
