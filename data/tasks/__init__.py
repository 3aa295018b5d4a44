"""The synthetic tasks, one in each file."""
