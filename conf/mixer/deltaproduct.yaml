_target_: mingpt.mixers.delta.DeltaProduct
key_size: null  # for each head; null is width / heads
value_size: null  # null is width / heads, or twice that if gated
conv: 4  # the kernel of its own short convolution; 0 for none
negative: true  # true lets a write reflect the state, which parity needs
writes: 2  # for each token
gated: false  # true adds gated_deltanet's decay and output gate

meta:
  limits:
    key_size: [1, 1024]
    value_size: [1, 1024]
    conv: [0, 64]
    writes: [1, 16]
