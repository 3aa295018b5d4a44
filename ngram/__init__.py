"""Models that see a fixed window."""

from ngram.counts import NGram
from ngram.feedforward import FeedForward
from ngram.fitting import fit

__all__ = ["FeedForward", "NGram", "fit"]
