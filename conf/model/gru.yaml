_target_: rnn.GRU
hidden: null
width: 128

meta:
  dials: [hidden]
  limits:
    hidden: [1, 16384]
    width: [1, 8192]
