description: which models learn a formal language on lengths up to 40, and keep it up to 500? (Delétang et al.)
score: test_digit_accuracy
published: chomsky.csv
tune:
  lr: [1.0e-3, 4.0e-3, 1.6e-2]
  seeds: 1
  score: digit_accuracy
lines:
  # One recurrent layer, as in the source, which takes the best of five ways to encode positions.
  - >-
    model=rnn,lstm model.layers=1 model.init=torch task=parity,reverse,stack task.examples=1280000
    task.min_n=3 n=40 task.levels=[41,92,143,194,245,296,347,398,449,500]
    protocol=scorecard model.conv=0 size=70000 batch_size=128 evaluate_every=2000 stop_at=1 seeds=3
  - >-
    model=attention model.positions=rotary,none task=parity,reverse,stack task.examples=1280000
    task.min_n=3 n=40 task.levels=[41,92,143,194,245,296,347,398,449,500]
    protocol=scorecard model.conv=0 size=70000 batch_size=128 evaluate_every=2000 stop_at=1 seeds=3
  # Without decay the LSTM drifts on long walks. It was chosen on the validation problems of seeds 100 to 102.
  - >-
    model=rnn,lstm model.layers=1 model.init=torch task=cycle task.examples=1280000 protocol.weight_decay=0.1
    task.min_n=3 n=40 task.levels=[41,92,143,194,245,296,347,398,449,500]
    protocol=scorecard model.conv=0 size=70000 batch_size=128 evaluate_every=2000 stop_at=1 seeds=3
  - >-
    model=attention model.positions=rotary,none task=cycle task.examples=1280000 protocol.weight_decay=0.1
    task.min_n=3 n=40 task.levels=[41,92,143,194,245,296,347,398,449,500]
    protocol=scorecard model.conv=0 size=70000 batch_size=128 evaluate_every=2000 stop_at=1 seeds=3
  # Arithmetic leaves its plateau late, so it has three times the steps.
  - >-
    model=rnn,lstm model.layers=1 model.init=torch task=arithmetic task.examples=3840000
    task.min_n=3 n=40 task.levels=[41,92,143,194,245,296,347,398,449,500]
    protocol=scorecard model.conv=0 size=70000 batch_size=128 evaluate_every=2000 stop_at=1 seeds=3
  - >-
    model=attention model.positions=rotary,none task=arithmetic task.examples=3840000
    task.min_n=3 n=40 task.levels=[41,92,143,194,245,296,347,398,449,500]
    protocol=scorecard model.conv=0 size=70000 batch_size=128 evaluate_every=2000 stop_at=1 seeds=3
