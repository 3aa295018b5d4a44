_target_: ngram.NGram
order: 5
smoothing: jelinek_mercer  # or none

meta:
  family: ngram
  protocols:
    text: {epochs: 1}
  fitter: ngram.fit  # counts in one go, in place of gradient steps
  limits:
    order: [1, 32]
