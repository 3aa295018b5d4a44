description: do products of three-element permutations, learnt at length 16, hold at 64? Only with two reflections a token
x: mixer.deltaproduct.writes
legend: mixer.deltaproduct.negative
score: test_last_accuracy
lines:
  - >-
    task=group task.group=s3 n=16 task.test_n=64
    model=deltaproduct mixer.deltaproduct.writes=1,2 mixer.deltaproduct.negative=false,true mixer.deltaproduct.conv=0
    model.layers=1 model.width=48 model.heads=4 model.mlp=96 model.positions=none model.dropout=0
    task.examples=51200 epochs=1 batch_size=64 lr=0.01 protocol.weight_decay=0 seeds=3
