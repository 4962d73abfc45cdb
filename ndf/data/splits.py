"""Choosing which rows are held out, and finding the examples that two splits share."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_64_intdigest

from ndf import seeds

if TYPE_CHECKING:
    from ndf.data.dataset import Split

TEST_SHARE = 0.2
TRIES = 20


def stratified(labels: Tensor, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """Return `count` rows that hold each class in proportion (to within one), and the other rows."""
    labels = labels.cpu()
    size = len(labels)
    shuffled = torch.randperm(size, generator=seeds.generator(seed, "split"))
    by_class = shuffled[labels[shuffled].argsort(stable=True)]
    chosen = torch.zeros(size, dtype=torch.bool)
    chosen[by_class[(2 * torch.arange(count) + 1) * size // (2 * max(count, 1))]] = True
    return chosen.nonzero()[:, 0], (~chosen).nonzero()[:, 0]


def row_hashes(inputs: Tensor) -> np.ndarray:
    """Return one 64-bit number for each example, which is equal for examples with equal inputs."""
    rows = inputs.cpu().flatten(1).contiguous().numpy()
    if rows.dtype.kind == "f":
        rows = rows + 0  # This turns −0.0 into 0.0, whose bytes differ.
    return np.fromiter(map(xxh3_64_intdigest, rows), np.uint64, len(rows))


def overlap(train: "Split", test: "Split") -> int:
    """Count the test examples whose encoded inputs also occur in training."""
    return int(np.isin(row_hashes(test.inputs), row_hashes(train.inputs)).sum())


def group_rows(size: int, keys: Iterable[np.ndarray], owners: Sequence[np.ndarray] = ()) -> np.ndarray:
    """Give each row a group number, so that rows which agree in any one of the keys share a group.

    A group cannot be divided, so none may be larger than half the test set. A value that is commoner than
    that, such as a blank text, links no rows, and a key that would chain so many together is passed over.
    The `owners` keys come first, and their groups may be any size that leaves a fifth of the rows outside.
    """
    rows = groups = np.arange(size)
    largest = max(size * TEST_SHARE / 2, 10)
    for place, key in enumerate([*owners, *keys]):
        is_owner = place < len(owners)
        _, first, codes, counts = np.unique(key, return_index=True, return_inverse=True, return_counts=True)
        merged = first[codes] if is_owner else np.where(counts[codes] > largest, rows, first[codes])
        if groups is not rows:
            from scipy.sparse import coo_array, csgraph

            ends = groups, groups[merged]
            links = coo_array((np.ones(size), ends), shape=(size, size))
            merged = csgraph.connected_components(links, directed=False)[1][groups]
        limit = size * (1 - TEST_SHARE) if is_owner else max(largest, int(np.bincount(groups).max()))
        if np.bincount(merged).max() <= limit:
            groups = merged
    return groups


def held_out(groups: np.ndarray, labels: np.ndarray, share: float = TEST_SHARE, draw: int = 0) -> np.ndarray:
    """Mark a share of the rows, in whole groups and by class. Every class keeps a row in training.

    scikit-learn's StratifiedGroupKFold does this too, but takes over a minute for a million groups.
    """
    first = np.sort(np.unique(groups, return_index=True)[1])
    classes = labels.max() + 1
    groups_with = np.bincount(np.unique(groups.astype(np.int64) * classes + labels) % classes)
    first = first[groups_with[labels[first]] > 1]
    count = max(round(share * len(first)), min(1, len(first)))
    draws = []
    # Groups differ in size, so one try can miss the share.
    for seed in range(draw * TRIES, (draw + 1) * TRIES):
        chosen = first[stratified(torch.from_numpy(labels[first]), count, seed)[0].numpy()]
        held = np.isin(groups, groups[chosen])
        held &= ~np.isin(groups, groups[~np.isin(labels, labels[~held])])
        draws.append(held)
        if abs(held.mean() - share) < share / 20:
            break
    return min(draws, key=lambda held: abs(held.mean() - share))
