# @package _global_
epochs: 50
lr: 1.0e-3  # for a model with no tuned rate below
batch_size: 128

protocol:
  shuffle: true
  warmup_targets: 0
  warmup_steps: 30
  cosine_epochs: ${epochs}
  floor: 0.1
  betas: [0.9, 0.95]
  weight_decay: 0.1
  clip: 1.0
  validation: 0.1

  meta:
    exceptions:
      - when: {model: [gpt]}
        set: {model.position_std: 0.02}
      - when: {model: [rnn]}
        set: {model.init: orthogonal}
      - when: {model: [lstm, gru, attention_rnn, mingru]}
        set: {model.init: chrono}
      # Chosen by `decoylab tune` for the full-size models on addition at n = 10: see results/gap.
      - when: {model: [gpt]}
        set: {lr: 6.5e-4}
      - when: {model: [rnn]}
        set: {lr: 3.0e-4}
      - when: {model: [lstm]}
        set: {lr: 1.5e-2}
      - when: {model: [gru, mingru]}
        set: {lr: 3.0e-3}
      - when: {model: [attention_rnn]}
        set: {lr: 1.5e-3}
      - when: {model: [ffn]}
        set: {lr: 6.5e-3}
