_target_: mingpt.mixers.delta.DeltaNet
key_size: null  # for each head; null is width / heads
value_size: null  # null is width / heads
conv: 4  # the kernel of its own short convolution; 0 for none
negative: false  # true lets a write reflect the state, which parity needs

meta:
  limits:
    key_size: [1, 1024]
    value_size: [1, 1024]
    conv: [0, 64]
