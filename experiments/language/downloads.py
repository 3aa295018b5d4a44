"""Telling the user what a model's first use will fetch."""

import sys

from data.text.hub import ModelFiles
from experiments.common.terminal import harmless


def announce_download(model: str | ModelFiles) -> None:
    """Says on standard error how large a hub model's weights are, unless they are on this machine already.

    Raises ValueError, worded to follow the model's name, if the hub refuses or is out of service.
    """
    files = ModelFiles(model) if isinstance(model, str) else model
    if size := files.download_size():
        amount = f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(1, round(size / 1e6))} MB"
        print(harmless(f"Downloading {files.name}: {amount}, kept for next time."), file=sys.stderr, flush=True)
