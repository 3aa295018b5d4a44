"""Joins trained or published models, tokenizers and embedders to what `generation` does with them."""
