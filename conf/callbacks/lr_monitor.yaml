_target_: lightning.pytorch.callbacks.LearningRateMonitor
logging_interval: step

meta:
  observes: true  # it changes nothing, so it is no part of a run's identity
