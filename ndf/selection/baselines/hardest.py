"""Hardest share: keep the highest-loss share of each candidate batch."""

from torch import Tensor

from ndf.selection.selector import Context
from ndf.selection.sieve import Sieve, ranks


class Hardest(Sieve):
    def __init__(self, context: Context, share: float = 0.5) -> None:
        super().__init__(context)
        self.offered = round(context.batch_size / share)

    def candidates(self, step: int) -> Tensor:
        return self.stream.take(self.offered)

    def priority(self, indices: Tensor, loss: Tensor) -> Tensor:
        return loss

    def decide(self, step: int, indices: Tensor) -> tuple[Tensor, Tensor]:
        loss = self.fresh_losses(indices)
        place = ranks(self.priority(indices, loss), self.offered)
        return place >= self.offered - self.context.batch_size, loss
