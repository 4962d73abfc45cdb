"""The selector protocol. A selector yields each batch of indices, and is told how the learner did."""

import math
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from ndf import seeds
from ndf.policy.outcome import NO_LABEL, Outcome
from ndf.policy.table import ExampleTable, Visits
from ndf.selectors.statistics import SelectionStatistics
from ndf.stateful import Stateful


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a selector asks of a run. The training loops read this, and never a selector's name."""

    table: bool = False  # It reads the per-example table.
    logits: bool = False  # The table must also keep each example's last logits.
    doubts: bool = False  # The table must also track suspect labels.
    scores: float = 0  # It makes about this many extra forward passes for each example trained.
    dev_share: float = 0  # This share of the training data is held out for it, up to `dev_limit` examples.
    dev_limit: int = 0
    reference: bool = False  # It reads a reference model's losses.
    one_gpu: bool = False  # Its choices would differ from one GPU to another.
    own_order: bool = False  # It learns from the order that it sets, so it is never grouped by length.
    log: bool = False  # It returns records from `log`, which the run folder must hold.
    drop_rates: bool = False  # In a comparison, it copies the drop rates of the first filter.

    def dev_size(self, examples: int) -> int:
        return min(self.dev_limit, math.ceil(self.dev_share * examples))


class Probe:
    """The questions that a selector may ask the learner. The run is charged for the time that they take."""

    def score(self, indices: Tensor) -> Outcome:
        """Make a forward pass over these training examples."""
        raise NotImplementedError

    def score_dev(self) -> Outcome:
        """Make a forward pass over the examples that were held out for the selector."""
        raise NotImplementedError

    def reference_losses(self) -> Tensor:
        """Give each example's loss under a small model that never saw it."""
        raise NotImplementedError

    def lengths(self, indices: Tensor) -> Tensor | None:
        """Give the lengths of these texts, from 0 to 1."""
        return None

    def feature_bank(self, detailed: bool) -> Tensor | None:
        """Give frozen random features [examples, width]."""
        return None


@dataclass(kw_only=True)
class Context(Stateful):
    """What a selector knows about its run."""

    constants = (
        "classes",
        "batch_size",
        "steps",
        "seed",
        "probe",
        "runs",
        "keep_statistics",
        "labels_arrive",
        "lengths",
        "table",
    )

    labels: Tensor  # A label is NO_LABEL for as long as it is unknown.
    classes: int
    batch_size: int
    steps: int
    seed: int
    probe: Probe = field(default_factory=Probe)
    runs: tuple[int, ...] = ()  # This is the leading shape of every tensor: (count,) for batched episodes.
    keep_statistics: bool = False
    labels_arrive: bool = False  # The labels are not known at the start, as in a user's loop.
    labelled: bool = True  # The outcomes have labels, and are not bare losses.
    weighted: bool = True  # The loop applies loss weights.
    lengths: Tensor | None = None  # With one for each example, the driver makes batches of like length.
    table: ExampleTable = field(init=False)  # The driver sets this if the selector needs it.

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def device(self) -> torch.device:
        return self.labels.device

    def score(self, indices: Tensor) -> Outcome:
        """Ask the learner about these training examples now."""
        outcome = self.probe.score(indices)
        self.note_labels(indices, outcome.label)
        return outcome

    def note_labels(self, indices: Tensor, labels: Tensor) -> None:
        """A user's data set is read lazily, so its labels become known only as they are reported."""
        if self.labels_arrive and (new := (labels >= 0) & (self.labels[indices] == NO_LABEL)).any():
            self.labels[indices[new]] = labels[new].to(self.labels.dtype)
            self.labelled = True


class Batch(NamedTuple):
    indices: Tensor  # A batch is always full.
    weights: Tensor | None = None  # These multiply the examples' losses.


class Selector(Stateful):
    constants: ClassVar[tuple[str, ...]] = ("context",)
    needs: ClassVar[Needs] = Needs()
    rule: ClassVar[str] = ""  # `ndf inspect` prints this about a baseline.
    setting: ClassVar[str | None] = None  # This says what X means in a baseline's NAME:X.

    statistics: SelectionStatistics | None = None

    def __init__(self, context: Context) -> None:
        self.context = context

    def batch(self, step: int) -> Batch:
        raise NotImplementedError

    def wants_outcomes(self, step: int) -> bool:
        """Say whether this step's batch depends on outcomes. Until one does, the driver saves them up."""
        return False

    def observe(self, visits: Visits) -> None:
        """The driver calls this with the outcomes, just before it writes them to the table."""

    def log(self) -> list[dict[str, object]]:
        """A selector that learns during the run returns a record of each update."""
        return []


class Stream(Stateful):
    """Endless shuffled passes over the data. Selectors with the same seed get the same order."""

    constants = ("size",)

    def __init__(self, context: Context) -> None:
        self.size = context.size
        self.random = seeds.generator(context.seed, "order")
        self.passes = 0  # This counts the passes that have begun.
        self.rest = torch.empty(0, dtype=torch.long, device=context.device)

    def shuffle(self) -> None:
        self.rest = torch.randperm(self.size, generator=self.random).to(self.rest.device, non_blocking=True)
        self.passes += 1

    def up_to(self, count: int) -> Tensor:
        """Return the next `count` indices, or fewer where the pass ends."""
        if not self.rest.numel():
            self.shuffle()
        count = min(count, left := self.rest.numel())
        taken, self.rest = self.rest.split_with_sizes((count, left - count))
        return taken

    def take(self, count: int) -> Tensor:
        taken = self.up_to(count)
        while taken.numel() < count:
            taken = torch.cat([taken, self.up_to(count - len(taken))])
        return taken


class QueueSelector(Selector):
    """A selector that chooses several batches' worth of examples at a time, and queues them."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.stream = Stream(context)
        self.random = seeds.generator(context.seed, "coins", context.device)
        self.queue = torch.empty(*context.runs, 0, dtype=torch.long, device=context.device)
        self.queued_weights: Tensor | None = None
        if context.keep_statistics:
            self.statistics = SelectionStatistics(context.size, context.device)

    def choose(self, step: int) -> Batch:
        """Choose any number of examples to join the queue."""
        raise NotImplementedError

    def wants_outcomes(self, step: int) -> bool:
        return self.queue.shape[-1] < self.context.batch_size

    def batch(self, step: int) -> Batch:
        size = self.context.batch_size
        while self.queue.shape[-1] < size:
            indices, weights = self.choose(step)
            if weights is not None:
                if self.queued_weights is None:
                    self.queued_weights = torch.ones_like(self.queue, dtype=torch.float32)
                self.queued_weights = torch.cat([self.queued_weights, weights], -1)
            self.queue = torch.cat([self.queue, indices], -1)
        sizes = size, self.queue.shape[-1] - size
        indices, self.queue = self.queue.split_with_sizes(sizes, -1)
        if self.queued_weights is None:
            return Batch(indices)
        weights, self.queued_weights = self.queued_weights.split_with_sizes(sizes, -1)
        return Batch(indices, weights)

    def record(self, step: int, indices: Tensor, loss: Tensor, keep: Tensor) -> None:
        """Count candidates in the selection statistics, if the run keeps any."""
        if self.statistics:
            self.statistics.record(indices, loss, keep, step / self.context.steps, self.stream.passes)

    def toss(self, chances: Tensor) -> Tensor:
        """Toss a coin for each chance. A NaN keeps, so that a diverged learner cannot stall a scan."""
        return ~(self.uniform(*chances.shape) >= chances)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.random, dtype=torch.float32, device=self.context.device)
