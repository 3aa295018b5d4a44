description: does parity, learnt at length 16, hold at 64? Only if a write can reflect the state
score: test_last_accuracy
lines:
  # No weight decay: it pulls a write's strength back from 2, which long inputs need.
  - >-
    task=group task.group=z2 n=16 task.test_n=64
    model=deltanet,attention mixer.deltanet.negative=false,true mixer.deltanet.conv=0
    model.layers=1 model.width=32 model.heads=2 model.mlp=64 model.positions=none model.dropout=0
    task.examples=19200 epochs=1 batch_size=64 lr=0.01 protocol.weight_decay=0 seeds=3
