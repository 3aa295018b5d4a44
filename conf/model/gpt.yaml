_target_: mingpt.GPT
layers: null
width: 128
heads: 4
mlp: ${times:4,${.width}}
dropout: 0.1
positions: learned  # or sinusoidal, rotary, none
position_std: 0.0  # of learned positions at the start
gelu: erf  # or tanh, as in GPT-2
tied: false  # true shares the embedding with the head, as in GPT-2

meta:
  dials: [layers, mlp]  # turned in this order until `size` is met
  limits:
    layers: [1, 256]
    width: [1, 8192]
    heads: [1, 256]
    mlp: [1, 65536]
    dropout: [0, 0.99]
    position_std: [0, 10]
  implied: {positions: learned, position_std: 0.0, gelu: erf, tied: false}
