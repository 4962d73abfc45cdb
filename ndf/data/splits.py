"""Choosing which rows are held out, and finding the examples that two splits share."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_64_intdigest

from ndf import seeds

if TYPE_CHECKING:
    from ndf.data.dataset import Split


def row_hashes(inputs: Tensor) -> np.ndarray:
    """Return one 64-bit number for each example, which is equal for examples with equal inputs."""
    rows = inputs.cpu().flatten(1).contiguous().numpy()
    if rows.dtype.kind == "f":
        rows = rows + 0  # This turns −0.0 into 0.0, whose bytes differ.
    return np.fromiter(map(xxh3_64_intdigest, rows), np.uint64, len(rows))


def overlap(train: "Split", test: "Split") -> int:
    """Count the test examples whose encoded inputs also occur in training."""
    return int(np.isin(row_hashes(test.inputs), row_hashes(train.inputs)).sum())


def stratified(labels: Tensor, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """`count` rows that hold each class in proportion (to within one), and the other rows."""
    labels = labels.cpu()
    size = len(labels)
    shuffled = torch.randperm(size, generator=seeds.generator(seed, "split"))
    by_class = shuffled[labels[shuffled].argsort(stable=True)]
    chosen = torch.zeros(size, dtype=torch.bool)
    chosen[by_class[(2 * torch.arange(count) + 1) * size // (2 * max(count, 1))]] = True
    return chosen.nonzero()[:, 0], (~chosen).nonzero()[:, 0]
