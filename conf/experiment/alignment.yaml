description: can a fixed summary of the prompt reverse it, or does that take attention?
x: n
lines:
  - >-
    task=reverse task.vocabulary=10 n=4,8,16 model=seq2seq,bahdanau
    size=20000 task.examples=12800 epochs=1 batch_size=32 lr=0.01 seeds=3
  - >-
    task=reverse task.vocabulary=10 n=4,8,16 model=transformer model.layers=1 model.dropout=0
    size=20000 task.examples=12800 epochs=1 batch_size=32 lr=0.01 seeds=3
