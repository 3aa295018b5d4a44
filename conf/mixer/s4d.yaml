_target_: mingpt.mixers.s4d.S4D
state: 64  # real numbers for each channel, two to a mode

meta:
  limits:
    state: [2, 1024]
