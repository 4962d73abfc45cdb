"""SeTa (Zhou et al. 2025)."""

import torch
from torch import Tensor

from ndf.selectors.baselines.infobatch import InfoBatch
from ndf.selectors.protocol import Batch, Context

GROUPS, ITERATIONS = 5, 30


class SeTa(InfoBatch):
    """It shares InfoBatch's passes and final phase."""

    rule = "Groups the examples by their last loss, and leaves out the easiest and the hardest group in turn."
    setting = "the share dropped at random (0.1)"

    def __init__(self, context: Context, rate: float = 0.1) -> None:
        super().__init__(context, rate)

    def choose(self, step: int) -> Batch:
        indices = self.stream.up_to(self.context.size)
        loss = self.context.table.loss[indices]
        keep = self.toss(torch.full_like(loss, self.chance))
        if step < self.final_step and len(known := loss[keep & loss.isfinite()]):
            bounds = _group_bounds(known)
            keep &= ~(loss < bounds[0] if self.stream.passes % 2 == 0 else loss > bounds[-1])
        self.record(step, indices, loss, keep)
        return Batch(indices[keep])


def _group_bounds(values: Tensor) -> Tensor:
    """Run k-means in one dimension, where each group is a stretch of the sorted values."""
    values = values.sort().values
    sums = torch.cat([values.new_zeros(1), values.cumsum(0)])
    centres = (
        values[0] + (values[-1] - values[0]) * (torch.arange(GROUPS, device=values.device) + 0.5) / GROUPS
    )
    for _ in range(ITERATIONS):
        cuts = torch.searchsorted(values, (centres[:-1] + centres[1:]) / 2)
        edges = torch.cat([cuts.new_zeros(1), cuts, cuts.new_full((1,), len(values))])
        centres = torch.where(edges.diff() > 0, sums[edges].diff() / edges.diff(), centres)
    return (centres[:-1] + centres[1:]) / 2
