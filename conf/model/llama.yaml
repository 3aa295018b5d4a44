defaults: [gpt, _self_]

_target_: mingpt.GPT
positions: rotary
norm: rms
activation: swiglu
bias: false
kv_heads: 2
