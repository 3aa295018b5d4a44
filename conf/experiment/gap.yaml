description: does the gap between models survive equal tuning? Run it with `decoylab tune`
lines:
  - protocol=fair model=gpt,rnn,lstm,gru,ffn,attention_rnn,mingru n=10,30 seeds=10
