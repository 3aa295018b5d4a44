_target_: mingpt.mixers.mlstm.MLSTM
key_size: null  # for each head; null is half of width / heads
value_size: null  # null is width / heads

meta:
  limits:
    key_size: [1, 1024]
    value_size: [1, 1024]
