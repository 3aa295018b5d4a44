"""The stated baseline: the paper's experiment written the ordinary way.

One example per Dataset item, a DataLoader, a stock Lightning Trainer, torch's own recurrent
layers, logits at every position. Prints the seconds that training took.

    python -m experiments.benchmark.plain --model gpt --n 7 --epochs 3
"""

import argparse
import json
import math
import tempfile
import time
from typing import Any

import lightning as L
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

HIDDEN = {"full": {"rnn": 560, "lstm": 256, "gru": 305}, "half": {"rnn": 375, "lstm": 166, "gru": 200}}


class Sums(torch.utils.data.Dataset):
    def __init__(self, n: int) -> None:
        self.n = n
        self.pairs = np.random.RandomState(1337).permutation(10_000)[1000:]
        self.rng = np.random.default_rng(0)

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, i: int) -> tuple[torch.Tensor, torch.Tensor]:
        a, b = divmod(int(self.pairs[i]), 100)
        numbers = [a, *self.rng.integers(0, 100, self.n - 2), b]
        digits = torch.tensor([int(c) for c in "".join(f"{v:02d}" for v in numbers) + f"{a + b:03d}"])
        targets = digits[1:].clone()
        targets[:-3] = -100
        return digits[:-1], targets


class Layer(nn.Module):
    def __init__(self, d: int = 128) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(d), nn.LayerNorm(d)
        self.qkv, self.out = nn.Linear(d, 3 * d), nn.Linear(d, d)
        self.up, self.down = nn.Linear(d, 4 * d), nn.Linear(4 * d, d)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=0.1 * self.training, is_causal=True)
        x = x + F.dropout(self.out(mixed.transpose(1, 2).flatten(2)), 0.1, self.training)
        return x + F.dropout(self.down(F.gelu(self.up(self.norm2(x)))), 0.1, self.training)


class Decoder(nn.Module):
    def __init__(self, layers: int, length: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(10, 128)
        self.position = nn.Parameter(torch.zeros(length, 128))
        self.layers = nn.Sequential(*(Layer() for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(128), nn.Linear(128, 10, bias=False)
        for name, p in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(p)
            elif p.ndim == 2 and name != "position":
                nn.init.normal_(p, std=0.02)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = F.dropout(self.embed(tokens) + self.position[: tokens.shape[1]], 0.1, self.training)
        return self.head(self.norm(self.layers(x)))


class Recurrent(nn.Module):
    def __init__(self, kind: str, hidden: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(10, 128)
        self.core = {"rnn": nn.RNN, "lstm": nn.LSTM, "gru": nn.GRU}[kind](128, hidden, batch_first=True)
        self.head = nn.Linear(hidden, 10, bias=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.core(self.embed(tokens))[0])


def network(kind: str, size: str, n: int) -> nn.Module:
    if kind == "gpt":
        return Decoder(2 if size == "full" else 1, 2 * n + 2)
    return Recurrent(kind, HIDDEN[size][kind])


class Fit(L.LightningModule):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def training_step(self, batch: list[torch.Tensor], index: int) -> torch.Tensor:
        loss = F.cross_entropy(self.net(batch[0]).flatten(0, 1), batch[1].flatten())
        self.log("loss", loss)
        return loss

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters(), lr=6e-4, betas=(0.9, 0.95), weight_decay=0.1)
        cosine = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: max(0.1, 0.5 + 0.5 * math.cos(math.pi * step / 3550))
        )
        return [optimizer], [{"scheduler": cosine, "interval": "step"}]


def seconds(kind: str, size: str, n: int, epochs: int, workers: int = 0, precision: Any = None) -> float:
    loader = torch.utils.data.DataLoader(Sums(n), batch_size=128, num_workers=workers, persistent_workers=workers > 0)
    with tempfile.TemporaryDirectory() as scratch:
        trainer = L.Trainer(
            max_epochs=epochs,
            devices=1,
            precision=precision or ("16-mixed" if torch.cuda.is_available() else "32-true"),
            default_root_dir=scratch,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        start = time.perf_counter()
        trainer.fit(Fit(network(kind, size, n)), loader)
        return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="gpt", choices=["gpt", "rnn", "lstm", "gru"])
    parser.add_argument("--size", default="full", choices=list(HIDDEN))
    parser.add_argument("--n", type=int, default=7)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--workers", type=int, default=0)
    args = parser.parse_args()
    print(json.dumps({"train_seconds": seconds(args.model, args.size, args.n, args.epochs, args.workers)}))
