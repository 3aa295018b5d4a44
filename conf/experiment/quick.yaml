description: the half-size models at three lengths, in five minutes on two cores
lines:
  - size=half model=gpt,rnn,lstm,gru n=2,4,6 epochs=20 workers=2
