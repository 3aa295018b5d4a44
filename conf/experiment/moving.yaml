description: which models still add when the operands move?
x: task.operands
lines:
  - protocol=fair model=gpt,rnn,lstm,gru,ffn,attention_rnn,mingru n=10 task.equals=true task.operands=ends,marked seeds=10
