# `python train.py --help` describes each setting. The protocol adds epochs, lr and batch_size.
defaults:
  - _self_
  - model: gpt
  - protocol: paper
  - task: addition  # after the protocol, which it selects
  - launcher: local

n: 7
size: full
seed: 0
seeds: 1
precision: auto
fast: true
init: null
stop_at: null
evaluate_every: null
optimizer: adamw
callbacks: null
logger: null

out: runs
accelerator: auto
devices: auto
nodes: auto
workers: auto
threads: auto
pack: auto
compile: false
keep: all
save_seconds: 20
plugins: null
redo: false
dry_run: false
