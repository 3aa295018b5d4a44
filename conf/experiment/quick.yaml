description: the half-size models at three lengths, in a few minutes on two cores
lines:
  - size=half model=gpt,rnn,lstm,gru n=2,4,6 epochs=20
