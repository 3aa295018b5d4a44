"""From a command line to a list of checked cells, before anything trains or is written."""
