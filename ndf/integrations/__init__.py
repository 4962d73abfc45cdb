"""These modules put `ndf.select` inside other libraries' training loops. Each needs its own extra."""

from collections.abc import Iterable


def batches_for(updates: int, epoch: int, accumulations: Iterable[int]) -> int:
    """Count the batches in `updates` optimiser steps, given the gradient accumulation of each epoch.

    An epoch has `epoch` batches, and its last step takes whatever batches are left.
    """
    batches = 0
    for accumulation in accumulations:
        if updates * accumulation <= epoch:
            return batches + updates * accumulation
        updates -= -(-epoch // accumulation)
        batches += epoch
    return batches
