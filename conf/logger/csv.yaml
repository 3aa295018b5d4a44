# A logger gets the run's folder as `save_dir`, unless its file names another.
_target_: lightning.pytorch.loggers.CSVLogger
name: logs
