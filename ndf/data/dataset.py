"""A data set as tensors in memory."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ndf.data.encoding.encoders import Encoder
from ndf.data.splits import stratified


@dataclass(frozen=True)
class Split:
    """Inputs are uint8 images [n, height, width, channels], int16 word ids [n, length] or float32 [n, d]."""

    inputs: Tensor
    labels: Tensor  # These are int64, and −1 is a test label that training never had.

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Tensor) -> "Split":
        rows = rows.to(self.labels.device)
        return Split(self.inputs.index_select(0, rows), self.labels[rows])

    def to(self, device: torch.device) -> "Split":
        return Split(self.inputs.to(device), self.labels.to(device))

    def cut(self, count: int, seed: int) -> tuple[Tensor, Tensor]:
        return stratified(self.labels, count, seed)

    def sample(self, count: int, seed: int) -> "Split":
        return self if count >= len(self) else self.take(self.cut(count, seed)[0])

    def hold_out(self, count: int, seed: int) -> tuple["Split", "Split"]:
        """Return the remaining examples, and `count` held-out ones."""
        held, rest = self.cut(count, seed)
        return self.take(rest), self.take(held)

    def fingerprint(self) -> str:
        content = hashlib.sha256()
        for tensor in (self.inputs, self.labels):
            content.update(tensor.cpu().contiguous().numpy().data)
        return content.hexdigest()[:20]


@dataclass(frozen=True, kw_only=True)
class Data:
    name: str
    train: Split
    load_test: Callable[[], Split]  # The test set is decoded on first use, so stage one never sees it.
    encoder: Encoder
    classes: tuple[str, ...]
    label_noise: float = 0.0
    labels: str | None = None
    paths: tuple[Path, ...] = ()  # These local files and folders were read, so no output may replace them.
    notes: tuple[str, ...] = ()  # These say what was inferred, for the user to check.
    # The user finds each training example in the source by its file name, its line or its row.
    names: Callable[[], Sequence[str | int]] = tuple

    def __post_init__(self) -> None:
        if self.names is tuple:
            object.__setattr__(self, "names", partial(range, len(self.train)))

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "examples": len(self.train),
            "classes": len(self.classes),
            "label_noise": self.label_noise,
            "labels": self.labels,
        }
