"""Bengio's neural language model: the last few embeddings, side by side, through a feed-forward network."""

from torch import Tensor, nn
from torch.nn import functional as F

from ngram.window import slide


class FeedForward(nn.Module):
    """By default the window is the whole input, and a longer one is refused. A window given by hand slides."""

    def __init__(
        self, vocab_size: int, max_length: int, hidden: int, width: int = 16, layers: int = 1, window: int | None = None
    ) -> None:
        super().__init__()
        self.window = window or max_length
        self.max_length = None if window else max_length
        self.embedding = nn.Embedding(vocab_size, width)
        self.layers = nn.ModuleList(nn.Linear(hidden if i else self.window * width, hidden) for i in range(layers))
        self.output = nn.Linear(hidden, vocab_size, bias=False)

    def embed(self, tokens: Tensor) -> Tensor:
        """(B, T) -> (B, T, width)"""
        if self.max_length and tokens.shape[1] > self.max_length:
            raise ValueError(f"this window holds at most {self.max_length} tokens, not {tokens.shape[1]}")
        return self.embedding(tokens)

    def states(self, x: Tensor, last: int | None = None) -> Tensor:
        """(B, T, width) -> (B, T, hidden), or (B, last, hidden). Before the first token, a window holds zeros."""
        x = F.pad(x, (0, 0, self.window - 1, 0))
        if last:
            x = x[:, -(last + self.window - 1) :]
        x = x.unfold(1, self.window, 1).flatten(2)  # (B, last, width * window)
        for layer in self.layers:
            x = F.gelu(layer(x))
        return x

    def head(self, states: Tensor) -> Tensor:
        return self.output(states)

    def forward(self, tokens: Tensor, last: int | None = None) -> Tensor:
        """(B, T) -> logits (B, T, vocabulary), or those of the last positions only."""
        return self.head(self.states(self.embed(tokens), last))

    def step(self, tokens: Tensor, state: Tensor | None = None, last: int | None = None) -> tuple[Tensor, Tensor]:
        """Reads more tokens after those in `state`. Here any window slides."""
        window, state = slide(state, tokens, self.window)
        return self.head(self.states(self.embedding(window), last or tokens.shape[1])), state
