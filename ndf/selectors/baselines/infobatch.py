"""InfoBatch (Qin et al. 2024)."""

import torch

from ndf.selectors.protocol import Batch, Context, Needs, QueueSelector

FINAL_PHASE = 1 / 8  # This last part of the run uses every example, unweighted.


class InfoBatch(QueueSelector):
    rule = "Drops some of the examples whose last loss is below the mean, and weights up the survivors."
    setting = "the drop rate (0.5)"
    needs = Needs(table=True)

    def __init__(self, context: Context, rate: float = 0.5) -> None:
        super().__init__(context)
        self.chance = max(1 - rate, 0.01)
        self.final_step = round(context.steps * (1 - FINAL_PHASE))

    def choose(self, step: int) -> Batch:
        """Decide a whole pass at once."""
        indices = self.stream.up_to(self.context.size)
        loss = self.context.table.loss[indices]
        easy = (loss < loss.nanmean()) & (step < self.final_step)
        chances = torch.ones_like(loss).masked_fill_(easy, self.chance)
        keep = self.toss(chances)
        self.record(step, indices, loss, keep)
        return Batch(indices[keep], 1 / chances[keep])

    def _restarts(self, step: int) -> bool:
        return step == self.final_step and self.stream.passes > 1

    def wants_outcomes(self, step: int) -> bool:
        return self._restarts(step) or super().wants_outcomes(step)

    def batch(self, step: int) -> Batch:
        if self._restarts(step):
            self.queue, self.queued_weights = self.queue[:0], None
        return super().batch(step)
