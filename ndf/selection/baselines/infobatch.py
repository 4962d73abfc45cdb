"""InfoBatch (Qin et al. 2024)."""

import torch
from torch import Tensor

from ndf.selection.memory import Memory
from ndf.selection.selector import Batch, Context
from ndf.selection.sieve import Sieve

FINAL_PHASE = 1 / 8


class InfoBatch(Sieve):
    """Each pass, drop `rate` of the examples whose last loss is below the mean, and weight up the
    survivors to keep the gradient unbiased. The last eighth of the run uses everything, unweighted."""

    def __init__(self, context: Context, rate: float = 0.5) -> None:
        super().__init__(context)
        self.chance = max(1 - rate, 0.01)
        self.memory = Memory(context)
        self.weights = torch.empty(0, device=context.device)  # in step with the queue
        self.final_step = round(context.steps * (1 - FINAL_PHASE))

    def observe(self, step: int, indices: Tensor, outputs: Tensor) -> None:
        self.memory.observe(step, indices, outputs)

    def candidates(self, step: int) -> Tensor:
        return self.stream.up_to(self.context.size)

    def decide(self, step: int, indices: Tensor) -> tuple[Tensor, Tensor]:
        self.memory.settle()
        loss = self.memory.loss[indices]
        known = (loss < loss.nanmean()) & (step < self.final_step)
        chances = torch.where(known, self.chance, 1.0)
        keep = self.toss(chances)
        self.weights = torch.cat([self.weights, 1 / chances[keep]])
        return keep, loss

    def batch(self, step: int) -> Batch:
        if step == self.final_step and self.stream.passes > 1:
            self.queue, self.weights = self.queue[:0], self.weights[:0]
        indices = super().batch(step).indices
        weights, self.weights = self.weights[: len(indices)], self.weights[len(indices) :]
        return Batch(indices, weights)
