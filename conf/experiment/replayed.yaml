description: the paper's two-GPU cells, with the decoys that they probably saw
lines:
  - size=full model=rnn,gpt n=range(2,11) epochs=20,50 task.decoys=replayed
