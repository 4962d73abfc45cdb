"""Grouping by length, which saves padding. It rearranges a window of batches, and keeps every example."""

import torch
from torch import Tensor

from ndf import seeds
from ndf.selectors.protocol import Batch, Context, Needs

MAX_WINDOW = 64
WINDOWS_PER_EPOCH = 4  # There are at least this many, so that an example's batch differs between epochs.
FRESH_WINDOW = 8  # Fresh scores go stale while their examples wait, so they wait less.
GOLDEN_RATIO = (5**0.5 - 1) / 2


def window_of(context: Context, needs: Needs) -> int:
    """Count the batches that are chosen at once and then regrouped."""
    if context.lengths is None or needs.own_order:
        return 1
    epoch = context.size // context.batch_size
    return max(1, min(epoch // WINDOWS_PER_EPOCH, FRESH_WINDOW if needs.scores else MAX_WINDOW))


def grouped(batches: list[Batch], context: Context, step: int) -> list[Batch]:
    """Deal the examples of these batches, with their loss weights, into as many batches of like length.

    Length often predicts the label, so long and short batches take turns, and no class comes in a long run.
    The same holds within a batch, which gives each rank an equal share of the work.
    """
    assert context.lengths is not None
    indices, size = torch.cat([batch.indices for batch in batches], -1), context.batch_size
    start = seeds.derive(context.seed, "lengths", step) % 2**20 / 2**20
    grid = _spread(len(batches), start)[:, None] * size + _spread(size, start)
    by_length = context.lengths[indices].argsort(dim=-1, stable=True)
    places = by_length.index_select(-1, grid.flatten().to(indices.device, non_blocking=True))
    dealt = indices.gather(-1, places).split(size, -1)
    if all(batch.weights is None for batch in batches):
        return [Batch(each) for each in dealt]
    ones = torch.ones_like(dealt[0], dtype=torch.float32)
    weights = torch.cat([ones if batch.weights is None else batch.weights for batch in batches], -1)
    return list(map(Batch, dealt, weights.gather(-1, places).split(size, -1)))


def _spread(count: int, start: float) -> Tensor:
    """Order the numbers below `count` so that any few in a row cover the whole range evenly."""
    return ((start + GOLDEN_RATIO * torch.arange(count, dtype=torch.float64)) % 1).argsort().argsort()
