_target_: mingpt.mixers.baseconv.BaseConv
short: 3  # the short filter, in every other layer from the first; 0 makes every filter long

meta:
  limits:
    short: [0, 64]
