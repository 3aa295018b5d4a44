_target_: mingpt.mixers.attention.Window
window: 16  # positions that a query sees, its own among them

meta:
  limits:
    window: [1, 16384]
