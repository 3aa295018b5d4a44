description: counts, a window, recurrence and attention on your text. Give task.path
lines:
  - task=text task.context_tests=2048 model=ngram model.order=range(1,8)
  - task=text task.context_tests=2048 model=ffn,rnn,lstm,gru,attention_rnn,mingru,gpt
