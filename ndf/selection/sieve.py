"""The shape that every keep/drop selector shares: scan candidates, queue the kept, step on full batches."""

import torch
from torch import Tensor

from ndf import seeds
from ndf.selection.ledger import Ledger
from ndf.selection.selector import Batch, Context, Selector, Stream


class Sieve(Selector):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.stream = Stream(context)
        self.random = seeds.generator(context.seed, "coins", context.device)
        self.queue = torch.empty(0, dtype=torch.long, device=context.device)
        self.keep_rate = 1.0  # of recent scans
        if context.keep_ledger:
            self.ledger = Ledger(context.size, context.device)

    def candidates(self, step: int) -> Tensor:
        """By default, the whole batches that should fill the queue, so that one forward pass does."""
        size = self.context.batch_size
        batches = round((size - len(self.queue)) / (size * max(self.keep_rate, 1 / 32)))
        return self.stream.take(size * max(1, batches))

    def decide(self, step: int, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Which candidates to keep, and the losses that the choice rested on (NaN where unknown)."""
        raise NotImplementedError

    def batch(self, step: int) -> Batch:
        size = self.context.batch_size
        while len(self.queue) < size:
            indices = self.candidates(step)
            keep, loss = self.decide(step, indices)
            kept = indices.index_select(0, keep.nonzero()[:, 0])
            self.queue = torch.cat([self.queue, kept])
            self.keep_rate += 0.3 * (len(kept) / len(indices) - self.keep_rate)
            if self.ledger:
                self.ledger.record(indices, loss, keep, len(kept), self.progress(step), self.stream.passes)
        taken, self.queue = self.queue[:size], self.queue[size:]
        return Batch(taken)

    def progress(self, step: int) -> float:
        return step / self.context.steps

    def fresh_losses(self, indices: Tensor) -> Tensor:
        """A candidate with no outcome borrows another's loss, so that it is kept as often as the rest."""
        loss = self.context.losses(indices, self.context.score(indices))
        unknown = loss.isnan()
        known_first = loss.index_select(0, unknown.byte().argsort(stable=True))
        lenders = unknown.cumsum(0) % (~unknown).sum().clamp(min=1)
        return torch.where(unknown, known_first.index_select(0, lenders), loss)

    def toss(self, chances: Tensor) -> Tensor:
        """One coin a candidate. A NaN chance keeps, so that a diverged learner cannot stall the scan."""
        return ~(torch.rand(len(chances), generator=self.random, device=chances.device) >= chances)


def ranks(values: Tensor, group: int) -> Tensor:
    """Each value's place, from 0 for the lowest, within its run of `group` values."""
    padded = torch.nn.functional.pad(values, (0, -len(values) % group), value=torch.inf)
    return padded.view(-1, group).argsort(dim=1, stable=True).argsort(dim=1).flatten()[: len(values)]
