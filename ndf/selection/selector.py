"""The selector protocol: yield the next batch of indices, and hear what the learner made of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ndf import seeds
from ndf.selection.ledger import Ledger
from ndf.selection.stateful import Stateful

NO_LABEL = -1


@dataclass(frozen=True, kw_only=True)
class Context:
    """What a selector may know about a run. The calls cost time, and the run is charged for it.

    The learner's *outputs* for n examples are logits [n, classes] or, where there are none, losses [n]. If
    they are `reduced`, they are [n, 2]: the losses, and the rival losses.
    """

    labels: Tensor  # NO_LABEL where it is not known yet
    classes: int
    batch_size: int
    steps: int
    seed: int
    score: Callable[[Tensor], Tensor]  # indices to the learner's current outputs
    lengths: Callable[[Tensor], Tensor] | None = None  # indices to text lengths, from 0 to 1
    bank: Callable[[bool], Tensor] | None = None  # frozen random features [size, width]; True: in full detail
    dev_accuracy: Callable[[], float] | None = None
    dev_loss: Callable[[], float] | None = None
    reference_losses: Callable[[], Tensor] | None = None  # under a small model that never saw the example
    keep_ledger: bool = False
    reduced: bool = False

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def device(self) -> torch.device:
        return self.labels.device

    def class_counts(self) -> Tensor:
        return (self.labels - NO_LABEL).bincount(minlength=2)[1:].cpu()

    def losses(self, indices: Tensor, outputs: Tensor) -> Tensor:
        if outputs.ndim == 1 or self.reduced:
            return outputs[:, 0].contiguous() if self.reduced else outputs
        return torch.nn.functional.cross_entropy(
            outputs, self.labels.index_select(0, indices), reduction="none"
        )

    def both_losses(self, indices: Tensor, outputs: Tensor) -> tuple[Tensor, ...]:
        if self.reduced:
            return outputs.T.contiguous().unbind()
        return with_rivals(outputs, None if outputs.ndim == 1 else self.labels.index_select(0, indices))


def with_rivals(outputs: Tensor, labels: Tensor | None) -> tuple[Tensor, Tensor]:
    """Each example's loss, and its *rival loss*: that of the likeliest other class.

    Without labels the outputs are losses, which are read as those of two classes.
    """
    if labels is None:
        return outputs, -torch.expm1(-outputs).neg_().log_()
    logs = outputs.T.contiguous().log_softmax(0)  # ten times quicker than along a few classes
    own = torch.nn.functional.nll_loss(logs.T, labels, reduction="none")
    return own, -logs.scatter_(0, labels.clamp(min=0)[None], -torch.inf).amax(0)


class Batch(NamedTuple):
    indices: Tensor  # always a full batch
    weights: Tensor | None = None  # multipliers of the examples' losses


class Selector(Stateful):
    ledger: Ledger | None = None

    def __init__(self, context: Context) -> None:
        self.context = context

    def batch(self, step: int) -> Batch:
        raise NotImplementedError

    def observe(self, step: int, indices: Tensor, outputs: Tensor) -> None:
        """Hear the detached outputs of a training step."""


class Stream(Stateful):
    """Endless shuffled passes over the data. Selectors with one seed see one order."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.random = seeds.generator(context.seed, "order")
        self.passes = 0  # begun so far
        self.rest = torch.empty(0, dtype=torch.long, device=context.device)

    def shuffle(self) -> None:
        self.rest = torch.randperm(self.context.size, generator=self.random).to(self.context.device)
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
