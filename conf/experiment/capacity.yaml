description: how much state does recalling eight pairs take? Every mixer has the same short convolution
x: state_size
score: test_digit_accuracy
lines:
  - >-
    task=mqar n=8 task.vocabulary=64 model=attention,window,linear
    mixer.window.window=8,16,24 mixer.linear.key_size=2,4,8,16 model.conv=4
    model.layers=1 model.width=32 model.heads=1 model.mlp=8 model.tied=true model.positions=none model.dropout=0
    task.examples=64000 epochs=1 batch_size=32 lr=0.01 seeds=3
  # At the others' rate, most of DeltaNet's seeds never leave the floor.
  - >-
    task=mqar n=8 task.vocabulary=64 model=deltanet
    mixer.deltanet.key_size=2,4,8,16 mixer.deltanet.conv=0 model.conv=4
    model.layers=1 model.width=32 model.heads=1 model.mlp=8 model.tied=true model.positions=none model.dropout=0
    task.examples=64000 epochs=1 batch_size=32 lr=0.03 seeds=3
