# The tasks at the sizes that their sources use. See quick.yaml.
version: full-1
protocol: scorecard_full
rates: [3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2]
skills:
  distance:
    asks: add two numbers across 8 decoys
    line: task=addition n=10 task.equals=true task.examples=1280000
  recall:
    asks: look up each of 4 keys, of 4,095, within 64 tokens
    line: task=mqar n=4 task.vocabulary=8192 task.length=64 task.examples=3200000 size=2500000
  capacity:
    asks: hold 64 pairs at once
    line: task=mqar n=64 task.vocabulary=8192 task.examples=3200000 size=2500000
    score: test_digit_accuracy
  copying:
    asks: repeat a string of 50 letters
    line: task=copy n=50 task.examples=2560000
  filtering:
    asks: keep 16 digits among 223 blanks
    line: task=selective_copy n=223 task.digits=16 task.examples=2560000
  memory:
    asks: hold the last written bit through gaps of about 100 instructions
    line: task=flipflop n=255 task.test_ignore=0.98 task.examples=1280000
  parity:
    asks: track a bit over 256 steps, after training on 40
    line: task=group task.group=z2 n=40 task.test_n=256 task.examples=2560000
    score: test_last_accuracy
  permutations:
    asks: track the order of three things over 512 swaps and turns, after training on 128
    line: task=group task.group=s3 n=128 task.test_n=512 task.examples=2560000
    score: test_last_accuracy
