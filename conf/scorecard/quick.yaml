# Each skill's settings, on top of the protocol's. Its steps are task.examples / batch_size.
version: quick-2  # cards compare only within a version, so any change here needs a new one
protocol: scorecard
rates: [4.0e-3, 1.0e-2, 2.0e-2]
skills:
  distance:
    asks: add two digits across 30 decoys
    line: task=addition n=32 task.digits=1 task.split=problems task.equals=true task.examples=19200
  recall:
    asks: look up each of 4 keys seen earlier
    line: task=mqar n=4 task.vocabulary=32 task.length=24 task.examples=22400
  capacity:
    asks: hold 10 pairs at once
    # Without the short problems, few models leave the first plateau in time.
    line: task=mqar n=10 task.min_n=2 task.test_n=10 task.vocabulary=64 task.examples=19200
    score: test_digit_accuracy
  copying:
    asks: repeat a string of 12 letters
    line: task=copy n=12 task.examples=19200
  filtering:
    asks: keep 4 digits among 16 blanks
    line: task=selective_copy n=16 task.digits=4 task.examples=22400
  memory:
    asks: hold the last written bit through a long gap
    line: task=flipflop n=24 task.test_n=64 task.test_ignore=0.98 task.examples=9600
  parity:
    asks: track a bit over 48 steps, after training on 16
    line: task=group task.group=z2 n=16 task.test_n=48 task.examples=12800
    score: test_last_accuracy
  permutations:
    asks: track the order of three things over 32 steps, most of them the same turn, after training on 8
    # On uniform words, a layer that cannot track s3 passes by counting the turns.
    line: task=group task.group=s3 n=8 task.test_n=32 task.test_repeat=0.8 task.examples=38400
    score: test_last_accuracy
