"""Questions to ask of trained runs: the best rate, other lengths, and why one failed."""
