_target_: ngram.FeedForward
hidden: null
width: 16
layers: 1
window: null  # the whole problem

meta:
  dials: [hidden]
  limits:
    hidden: [1, 65536]
    width: [1, 8192]
    layers: [1, 64]
    window: [1, 16384]
