_target_: mingpt.Transformer
layers: 2  # in the encoder, and again in the decoder
width: 128
heads: 4
mlp: ${times:4,${.width}}
dropout: 0.1

meta:
  family: transformer
  dials: [width, mlp]  # turned in this order until `size` is met
  multiples: {width: '${times:2,${...heads}}'}
  limits:
    layers: [1, 256]
    width: [1, 8192]
    heads: [1, 256]
    mlp: [1, 65536]
    dropout: [0, 0.99]
