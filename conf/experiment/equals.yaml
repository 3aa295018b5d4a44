description: how much of the gap is the missing "="?
x: task.equals
lines:
  - protocol=fair model=gpt,rnn,lstm,gru,ffn,attention_rnn,mingru n=10 task.equals=false,true seeds=10
