"""Run folders: their records, checkpoints, locks and logs."""
