# @package _global_
epochs: 50
lr: 6.0e-4
batch_size: 128

protocol:
  shuffle: false
  warmup_targets: 1024
  schedule: cosine
  cosine_epochs: 50
  floor: 0.1
  betas: [0.9, 0.95]
  weight_decay: 0.1
  clip: null
  warmup_steps: 0
  validation: 0.0

  meta:
    family: paper
    implied: {warmup_steps: 0, validation: 0.0}
    record: [20, 50]  # epoch counts that get a result in passing
    exceptions:
      # The paper ran these on two GPUs. Each rank counted only its own digits, which doubled the schedule.
      - when: {family: [gpt, rnn], size: [full]}
        set:
          batch_size: 256
          protocol.shuffle: true
          protocol.warmup_targets: 2048
          protocol.cosine_epochs: 100
