_target_: mingpt.mixers.linear.GLA
key_size: null  # for each head; null is half of width / heads
value_size: null  # null is width / heads
rank: 16  # of the decay's projection

meta:
  limits:
    key_size: [1, 1024]
    value_size: [1, 1024]
    rank: [1, 1024]
