_target_: mingpt.mixers.linear.RetNet
key_size: null  # for each head; null is width / heads
value_size: null  # null is twice width / heads

meta:
  limits:
    key_size: [1, 1024]
    value_size: [1, 1024]
