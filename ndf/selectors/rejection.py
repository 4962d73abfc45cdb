"""The rejection sampler that keep-or-drop rules share. It scans candidates and queues those it keeps."""

import torch
from torch import Tensor

from ndf.selectors.protocol import Batch, Context, QueueSelector


class RejectionSampler(QueueSelector):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.keep_rate = 1.0  # This is a moving average over recent scans.

    def candidates(self, step: int) -> Tensor:
        """By default, take as many whole batches as should fill the queue after one forward pass."""
        size = self.context.batch_size
        batches = round((size - len(self.queue)) / (size * max(self.keep_rate, 1 / 32)))
        return self.stream.take(size * max(1, batches))

    def decide(self, step: int, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Say which candidates to keep, and give the losses that the choice rested on (NaN where unknown)."""
        raise NotImplementedError

    def choose(self, step: int) -> Batch:
        indices = self.candidates(step)
        keep, loss = self.decide(step, indices)
        kept = indices.index_select(0, keep.nonzero()[:, 0])
        self.keep_rate += 0.3 * (len(kept) / len(indices) - self.keep_rate)
        self.record(step, indices, loss, keep)
        return Batch(kept)

    def fresh_losses(self, indices: Tensor) -> Tensor:
        """A candidate with no outcome borrows another's loss, so that it is kept as often as the rest."""
        loss = self.context.score(indices).loss
        unknown = loss.isnan()
        if loss.is_cpu and not unknown.any():
            return loss
        known_first = loss.index_select(0, unknown.byte().argsort(stable=True))
        lenders = unknown.cumsum(0) % (~unknown).sum().clamp(min=1)
        return torch.where(unknown, known_first.index_select(0, lenders), loss)


def unknown_losses(indices: Tensor) -> Tensor:
    return torch.full_like(indices, torch.nan, dtype=torch.float32)
