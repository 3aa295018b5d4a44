# @package _global_
n: 64  # tokens of context
epochs: 3
lr: 3.0e-3
batch_size: 16

protocol:
  shuffle: true
  warmup_targets: 0
  warmup_steps: 30
  schedule: cosine
  cosine_epochs: ${epochs}
  floor: 0.05
  betas: [0.9, 0.95]
  weight_decay: 0.1
  clip: 1.0
  validation: 0.0  # the task has its own validation part

  meta:
    family: text
    exceptions:
      - when: {task.tokenizer: [gpt2, llama]}  # some 50,000 logits a token
        set: {epochs: 1, batch_size: 8}
      - when: {start: [small]}
        set: {lr: 1.0e-3}
      - when: {start: [large]}
        set: {lr: 5.0e-5, protocol.warmup_steps: 10, protocol.weight_decay: 0.01}
