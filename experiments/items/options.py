"""The defaults and limits for items. They are apart so that `--help` need not wait for torch."""

MODEL, EMBEDDER = "openai-community/gpt2", "sentence-transformers/all-MiniLM-L6-v2"
COUNT, MAX_COUNT = 10, 1_000
MAX_TEXT = 2_000  # characters in a name, a definition or a prefix
NEAR = 0.9  # the cosine from which two items say the same
