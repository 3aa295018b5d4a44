description: all 144 cells of the paper's two tables
lines:
  - size=full,half model=gpt,rnn,lstm,gru n=range(2,11) epochs=20,50
