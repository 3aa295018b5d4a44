_target_: rnn.MinGRU
hidden: null
width: 128
layers: 2
init: torch  # or chrono

meta:
  dials: [hidden]
  limits:
    hidden: [1, 65536]
    width: [1, 8192]
    layers: [1, 64]
