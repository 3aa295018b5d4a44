description: does an RNN of a million parameters catch up, and at what compute?
x: compute
lines:
  - model=rnn size=full,1000000 n=10 epochs=20,50,100,200 batch_size=256 protocol.shuffle=true protocol.warmup_targets=2048 protocol.cosine_epochs=200 seeds=10
  - model=gpt size=full n=10 epochs=10,20,50 seeds=10
