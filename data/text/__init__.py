"""Corpora, tokenizers, and the tasks on a user's text."""
