# Each skill's settings, on top of the protocol's. Its steps are task.examples / batch_size.
version: quick-1  # cards compare only within a version, so any change here needs a new one
protocol: scorecard
rates: [2.0e-3, 6.0e-3, 2.0e-2]
skills:
  distance:
    asks: add two digits across 46 decoys
    line: task=addition n=48 task.digits=1 task.split=problems task.equals=true task.examples=25600
  recall:
    asks: look up each of 4 keys seen earlier
    line: task=mqar n=4 task.vocabulary=64 task.length=32 task.examples=25600
  capacity:
    asks: hold 16 pairs at once
    line: task=mqar n=16 task.vocabulary=128 task.examples=25600
    per_target: true
  copying:
    asks: repeat a string of 16 letters
    line: task=copy n=16 task.examples=25600
  filtering:
    asks: keep 6 digits among 24 blanks
    line: task=selective_copy n=24 task.digits=6 task.examples=25600
  memory:
    asks: hold the last written bit through a long gap
    line: task=flipflop n=24 task.test_n=64 task.test_ignore=0.98 task.examples=19200
  parity:
    asks: track a bit over 64 steps, after training on 16
    line: task=group task.group=z2 n=16 task.test_n=64 task.examples=25600
  permutations:
    asks: track the order of three things over 64 swaps and turns, after training on 16
    line: task=group task.group=s3 n=16 task.test_n=64 task.examples=38400
