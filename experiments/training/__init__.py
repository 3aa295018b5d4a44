"""Training under Lightning: packs, graph replay, DDP, evaluation and saving."""
