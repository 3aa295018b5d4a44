"""Sequence layers for the decoder, one file for each family."""
