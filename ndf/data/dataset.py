"""A data set as tensors in memory."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ndf.data.encoding.encoders import Encoder
from ndf.data.reading.rows import Rows
from ndf.data.splits import TEST_SHARE, held_out, stratified
from ndf.data.stored_images import StoredImages

FOLD_ROWS, MOST_FOLDS = 1500, 4


@dataclass(frozen=True)
class Split:
    """Inputs are uint8 images [n, height, width, channels], int16 word ids [n, length] or float32 [n, d]."""

    inputs: Tensor
    labels: Tensor  # These are int64, and −1 is a test label that training never had.
    native: Tensor | StoredImages | None = (
        None  # These are the inputs in a pretrained learner's own encoding.
    )

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Tensor) -> "Split":
        rows = rows.to(self.labels.device)
        return Split(self.inputs.index_select(0, rows), self.labels[rows], self._native_rows(rows))

    def batch(self, rows: Tensor) -> Tensor:
        """Return what the learner reads of these rows."""
        native = self._native_rows(rows)
        if isinstance(native, StoredImages):
            return native.read().to(self.labels.device)
        return self.inputs.index_select(0, rows) if native is None else native

    def _native_rows(self, rows: Tensor) -> Tensor | StoredImages | None:
        if isinstance(self.native, StoredImages):
            return self.native.take(rows)
        return None if self.native is None else self.native.index_select(0, rows)

    def where(self, marked: Tensor) -> "Split":
        return self.take(marked.nonzero()[:, 0])

    def to(self, device: torch.device) -> "Split":
        native = self.native.to(device) if isinstance(self.native, Tensor) else self.native
        return Split(self.inputs.to(device), self.labels.to(device), native)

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
        for tensor in (self.inputs, self.labels, self.native):
            if isinstance(tensor, Tensor):
                content.update(tensor.cpu().contiguous().numpy().data)
        return content.hexdigest()[:20]


@dataclass(frozen=True, kw_only=True)
class Data:
    name: str
    train: Split
    load_test: Callable[[], Split]  # The test set is decoded on first use, so stage one never sees it.
    read_rows: Callable[
        [str], Rows
    ]  # This reads the examples of "train" or "test" again, as they were given.
    stamp: Callable[[], Any]  # This is a cache key for what `read_rows` reads.
    # This reads the source's validation split, if it has one that does not serve as the test set.
    read_validation: Callable[[], Rows] | None = None
    test_is_held_out: bool = False  # The test set is a share of the source's own training rows.
    encoder: Encoder
    classes: tuple[str, ...]
    label_noise: float = 0.0
    labels: str | None = None
    encoding: str | None = None  # Its text files have this encoding, and so do those of a dev set.
    paths: tuple[Path, ...] = ()  # These local files and folders were read, so no output may replace them.
    notes: tuple[str, ...] = ()  # These say what was inferred, for the user to check.
    groups: Tensor | None = None  # Training rows with one number here are copies, or have one owner.
    # The user finds each training example in the source by its file name, its line or its row.
    names: Callable[[], Sequence[str | int]] = tuple

    def __post_init__(self) -> None:
        if self.names is tuple:
            object.__setattr__(self, "names", partial(range, len(self.train)))

    def take(self, rows: Tensor) -> "Data":
        """Keep these training rows, whose numbers must be in rising order."""

        def read_rows(split: str) -> Rows:
            return self.read_rows(split).take(rows.numpy()) if split == "train" else self.read_rows(split)

        return replace(
            self,
            train=self.train.take(rows),
            groups=None if self.groups is None else self.groups[rows],
            read_rows=read_rows,
            names=lambda: list(map(self.names().__getitem__, rows.tolist())),
        )

    def fold(self, share: float, draw: int = 0) -> Tensor:
        """Mark a share of the training rows to hold out, by the rules that hold out a test set."""
        size = len(self.train)
        groups = self.groups if self.groups is not None and len(self.groups) == size else torch.arange(size)
        return torch.from_numpy(held_out(groups.numpy(), self.train.labels.numpy(), share, draw))

    def folds(self) -> list[Tensor]:
        """Mark a fifth of the training rows. Small data gets several draws, to score enough rows."""
        count = min(MOST_FOLDS, math.ceil(FOLD_ROWS / TEST_SHARE / len(self.train)))
        return [held for draw in range(count) if (held := self.fold(TEST_SHARE, draw)).any()]

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "examples": len(self.train),
            "classes": len(self.classes),
            "label_noise": self.label_noise,
            "labels": self.labels,
        }
