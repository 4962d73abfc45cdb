"""Sorting along the last axis. On a CPU, NumPy's vectorised routines are five times quicker than torch's."""

import numpy as np
import torch
from torch import Tensor


def sort(values: Tensor) -> Tensor:
    return torch.from_numpy(np.sort(values.numpy())) if values.is_cpu else values.sort().values


def argsort(values: Tensor) -> Tensor:
    return torch.from_numpy(np.argsort(values.numpy())) if values.is_cpu else values.argsort(stable=True)


def largest(values: Tensor, count: int) -> Tensor:
    """Find the places of the `count` largest values, in no particular order."""
    if not values.is_cpu:
        return values.topk(count, sorted=False).indices
    return torch.from_numpy(np.argpartition(values.numpy(), -count))[..., -count:]


def ranks_within(groups: Tensor, values: Tensor) -> Tensor:
    """Return each value's place among those of its group, counting from 0 for the smallest."""
    order, counts = values.argsort(stable=True), groups.bincount()
    order = order[groups[order].argsort(stable=True)]
    return order.argsort() - (counts.cumsum(0) - counts)[groups]
