_target_: lightning.pytorch.callbacks.EarlyStopping
monitor: validation_loss
mode: min
patience: 5  # evaluations
min_delta: 0.0
check_on_train_epoch_end: false  # so that it follows evaluate_every

meta:
  limits:
    patience: [0, 1000000]
