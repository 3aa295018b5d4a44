defaults: [gpt, _self_]

_target_: mingpt.GPT
layers: 2
positions: rotary
norm: rms
activation: swiglu
bias: false
kv_heads: 2

meta:
  dials: [width, mlp]
