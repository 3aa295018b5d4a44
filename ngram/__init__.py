"""Models that see a fixed window."""

from ngram.feedforward import FeedForward

__all__ = ["FeedForward"]
