"""The selector protocol: yield the next batch of indices, and hear what the learner made of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ndf import seeds
from ndf.selection.ledger import Ledger


@dataclass(frozen=True, kw_only=True)
class Context:
    """What a selector may know about a run. The calls cost time, and the run is charged for it."""

    labels: Tensor
    classes: int
    batch_size: int
    steps: int
    seed: int
    score: Callable[[Tensor], Tensor]  # indices to the learner's current logits
    lengths: Callable[[Tensor], Tensor] | None = None  # indices to text lengths, from 0 to 1
    dev_accuracy: Callable[[], float] | None = None
    reference_losses: Callable[[], Tensor] | None = None  # under a small model that never saw the example
    keep_ledger: bool = False

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def device(self) -> torch.device:
        return self.labels.device

    def losses(self, indices: Tensor, logits: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(
            logits, self.labels.index_select(0, indices), reduction="none"
        )


class Batch(NamedTuple):
    indices: Tensor  # always a full batch
    weights: Tensor | None = None  # multipliers of the examples' losses


class Selector:
    ledger: Ledger | None = None

    def __init__(self, context: Context) -> None:
        self.context = context

    def batch(self, step: int) -> Batch:
        raise NotImplementedError

    def observe(self, step: int, indices: Tensor, logits: Tensor) -> None:
        """Hear the detached logits of a training step."""


class Stream:
    """Endless shuffled passes over the data. Selectors with one seed see one order."""

    def __init__(self, context: Context) -> None:
        self.size, self.device = context.size, context.device
        self.random = seeds.generator(context.seed, "order")
        self.passes = 0  # begun so far
        self.rest = torch.empty(0, dtype=torch.long, device=self.device)

    def shuffle(self) -> None:
        self.rest = torch.randperm(self.size, generator=self.random).to(self.device)
        self.passes += 1

    def up_to(self, count: int) -> Tensor:
        """The next `count` indices, or fewer where the pass ends."""
        if not len(self.rest):
            self.shuffle()
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def take(self, count: int) -> Tensor:
        taken = self.up_to(count)
        while len(taken) < count:
            taken = torch.cat([taken, self.up_to(count - len(taken))])
        return taken
