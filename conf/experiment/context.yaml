description: each language model's loss against the context that it is given. Give task.path
lines:
  - task=text task.context_tests=2048 model=ngram,ffn,rnn,lstm,gru,attention_rnn,mingru,gpt
