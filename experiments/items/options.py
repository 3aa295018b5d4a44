"""The defaults and limits for items. They are apart so that `--help` need not wait for torch."""

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
JUDGE, NO_JUDGE = "cross-encoder/nli-deberta-v3-xsmall", "none"
COUNT, MAX_COUNT = 10, 1_000
MAX_TEXT = 2_000  # characters in a name, a definition or a prefix
NEAR = 0.9  # the cosine from which one item is a near-copy of another
REDUNDANT = 0.695  # and, as it rounds to 0.70, from which people answer the two much alike
