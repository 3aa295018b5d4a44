"""Handing jobs to this process, to local workers or to SLURM, and watching them."""
