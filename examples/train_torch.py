"""Ordinary PyTorch training loops, with one line added. It needs `pip install -e '.[torch]'`.

    python examples/train_torch.py transformer v4 --size 4

Each is run eagerly too, from the same weights, and the two are compared.
"""

import argparse
import copy
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import tpugen

STEPS = 10
Task = tuple[nn.Module, tuple[Tensor, ...], Callable[[Tensor], Tensor], float]


def cnn() -> Task:
    """Which half of an image is brighter."""
    images = torch.randn(8, 1, 8, 8)
    labels = (images[..., :4].sum((1, 2, 3)) > images[..., 4:].sum((1, 2, 3))).long()
    net = nn.Sequential(
        *(nn.Conv2d(1, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 4, 3, stride=2, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(16, 2)),
    )
    return net, (images,), lambda y: functional.cross_entropy(y, labels), 0.1


class Transformer(nn.Module):
    def __init__(self, words: int = 12, width: int = 16, length: int = 6) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(length, width)
        self.layer = nn.TransformerEncoderLayer(width, 2, 2 * width, dropout=0, batch_first=True)
        self.head = nn.Linear(width, words)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.words(ids) + self.places(torch.arange(ids.shape[1]))
        mask = nn.Transformer.generate_square_subsequent_mask(ids.shape[1])
        return self.head(self.layer(x, mask, is_causal=True))


def transformer() -> Task:
    """The next word of a few sentences."""
    ids = torch.randint(12, (3, 7))
    return Transformer(), (ids[:, :-1],), lambda y: functional.cross_entropy(y.mT, ids[:, 1:]), 0.2


class Dlrm(nn.Module):
    def __init__(self, tables: int = 3, rows: int = 50, width: int = 8) -> None:
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(rows, width) for _ in range(tables))
        self.bottom = nn.Sequential(nn.Linear(4, width), nn.ReLU())
        pairs = tables * (tables + 1) // 2
        self.top = nn.Sequential(nn.Linear(width + pairs, 16), nn.ReLU(), nn.Linear(16, 1))

    def forward(self, dense: Tensor, ids: Tensor, offsets: Tensor) -> Tensor:
        x = self.bottom(dense)
        features = torch.stack([x, *(bag(ids[n], offsets) for n, bag in enumerate(self.bags))], 1)
        i, j = torch.tril_indices(len(self.bags) + 1, len(self.bags) + 1, -1)
        return self.top(torch.cat([x, (features @ features.mT)[:, i, j]], 1))[:, 0]


def dlrm() -> Task:
    """Whether each of a few users clicks."""
    inputs = torch.randn(12, 4), torch.randint(50, (3, 24)), torch.arange(0, 24, 2)
    clicks = torch.randint(2, (12,)).float()
    return Dlrm(), inputs, lambda y: functional.binary_cross_entropy_with_logits(y, clicks), 0.5


TASKS = {"cnn": cnn, "transformer": transformer, "dlrm": dlrm}


def train(net: nn.Module, task: Task, device: tpugen.Device | None = None) -> list[float]:
    _, inputs, loss_of, rate = task
    optimizer, losses = torch.optim.SGD(net.parameters(), rate), []
    options: dict[str, Any] = {"device": device}
    run = torch.compile(net, backend="tpugen", options=options) if device else net
    for _ in range(STEPS):
        optimizer.zero_grad()
        (loss := loss_of(run(*inputs))).backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> int:
    parser = argparse.ArgumentParser(description="Trains a small PyTorch model on the RTL.")
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("chip", nargs="?", default="v4")
    parser.add_argument("--size", type=int, default=4)
    parser.add_argument("--backend")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    torch.manual_seed(options.seed)
    start = (task := TASKS[options.task]())[0]
    ours, eager = copy.deepcopy(start), copy.deepcopy(start)
    with tpugen.Device(options.chip, options.size, options.backend) as device:
        losses = torch.tensor([train(ours, task, device), train(eager, task)])
    for step, (a, b) in enumerate(losses.T.tolist()):
        print(f"step {step}: loss {a:.4f} on the chip, {b:.4f} eagerly")
    weights = zip(start.parameters(), ours.parameters(), eager.parameters(), strict=True)
    changes = [((a - w).flatten(), (b - w).flatten()) for w, a, b in weights if w.dim() > 1]
    cosine = min(functional.cosine_similarity(a, b, 0).item() for a, b in changes)
    fall, apart = 1 - losses[1, -1] / losses[1, 0], (losses[0] / losses[1] - 1).abs().max()
    print(f"The loss fell by {fall:.0%}, and the two stayed within {apart:.2%}.")
    print(f"Each weight matrix changed as eagerly, with a cosine of {cosine:.4f} or more.")
    return 0 if fall >= 0.25 and apart <= 0.02 and cosine >= 0.95 else 1


if __name__ == "__main__":
    sys.exit(main())
