description: which of today's layers add two numbers that lie anywhere among decoys? Each is tuned on the same grid
tune:
  lr: [3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2, 3.0e-2]
  seeds: 1
lines:
  - >-
    protocol=fair n=10 task.operands=marked task.equals=true size=50000 seeds=3
    model=attention,window,linear,retnet,gla,mamba,mamba2,mlstm,deltanet,gated_deltanet,deltaproduct,baseconv,s4d
    model.conv=4 model.dropout=0
  - >-
    protocol=fair n=10 task.operands=marked task.equals=true size=50000 seeds=3
    model=rnn,lstm,gru model.conv=4 model.width=32
