"""The driver stands between a selector and any training loop: ours, a user's, or a batch of episodes."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from ndf.policy.outcome import Outcome
from ndf.policy.table import ExampleTable, Visits
from ndf.ranks import ALONE, Ranks
from ndf.selectors.grouping import grouped, window_of
from ndf.selectors.protocol import Batch, Context, Needs, Selector
from ndf.stateful import Stateful

MAX_PENDING = 32_768  # The buffer is flushed at this many examples, even if the selector has not asked.

Report = Outcome | list[Tensor]  # The list is logits [n, classes] and their labels, to be read later in bulk.


class Driver(Stateful):
    """A loop calls `batch(step)`, trains, and reports back through `observe` or `observe_logits`.

    The outcomes wait in one buffer and reach the selector many steps at a time, which keeps a step cheap.
    Every rank holds the same driver: it gets its own share of each batch, and the outcomes of all of it.
    """

    constants = ("ranks", "lag", "block", "max_pending", "window")

    def __init__(
        self,
        make_selector: Callable[[Context], Selector],
        needs: Needs,
        context: Context,
        *,
        ranks: Ranks = ALONE,
        lag: int = 0,
        block: int = 1,
        max_pending: int = MAX_PENDING,
    ) -> None:
        """A DataLoader's workers ask for batches early. So that their timing cannot matter, the batch of
        step t is chosen from the outcomes of the steps before (t − lag) // block × block."""
        self.context, self.ranks, self.lag, self.block = context, ranks, lag, block
        self.max_pending, self.window = max_pending, window_of(context, needs)
        if context.lengths is not None:
            context.lengths = context.lengths.to(context.device)
        self.table = None
        if needs.table or needs.doubts:
            classes = context.classes if needs.logits else 0
            self.table = context.table = ExampleTable(
                (*context.runs, context.size), context.device, classes, needs.doubts
            )
        self.selector = make_selector(context)
        self.flushed = 0  # This counts the steps whose outcomes the selector has had.
        self.chosen: list[Batch] = []  # Both lists start at step `flushed`.
        self.pending: list[Any] = []
        self.pending_are_logits = False

    @property
    def observed(self) -> int:
        return self.flushed + len(self.pending)

    def batch(self, step: int) -> Batch:
        """Return this rank's share of a step's batch. Asking again for the same step gives the same batch."""
        while (upcoming := self.flushed + len(self.chosen)) <= step:
            self._choose(upcoming)
        indices, weights = self.chosen[step - self.flushed]
        return Batch(self.ranks.share(indices), None if weights is None else self.ranks.share(weights))

    def _choose(self, step: int) -> None:
        """Choose this step's batch. With lengths, choose a window of batches, and regroup them."""
        full = len(self.pending) * self.context.batch_size > self.max_pending
        if full or self.window > 1 or self.table is None or self.selector.wants_outcomes(step):
            self.flush((step - self.lag) // self.block * self.block)
        if self.window == 1 or step + 1 >= self.context.steps:
            self.chosen.append(self.selector.batch(step))
        else:
            steps = range(step, min(step + self.window, self.context.steps))
            self.chosen += grouped([self.selector.batch(each) for each in steps], self.context, step)

    def use_weights(self) -> None:
        self.context.weighted = True

    def observe(self, report: Report) -> None:
        """Report this rank's share of the oldest batch that has not been reported."""
        if isinstance(report, list) and self.ranks.count == 1:
            self.pending.append(report)
        else:
            packed = next(_packed([report])) if isinstance(report, list) else report.packed()
            self.pending.append(self.ranks.gather(packed, self.context.batch_size))

    def observe_logits(self, logits: Tensor) -> None:
        """Report logits [..., n, classes]. This is quicker, but the context must have the labels."""
        self.pending.append(self.ranks.gather(logits, self.context.batch_size))
        self.pending_are_logits = True

    def flush(self, before: int | None = None) -> None:
        """Hand over the buffered outcomes, or only those of the steps `before` a given one."""
        count = len(self.pending) if before is None else min(len(self.pending), before - self.flushed)
        if count <= 0:
            return
        steps, self.flushed = range(self.flushed, self.flushed + count), self.flushed + count
        batches, reports = self.chosen[:count], self.pending[:count]
        del self.chosen[:count], self.pending[:count]
        if self.table is None:
            return
        indices = torch.cat([batch[0] for batch in batches], -1)
        visits = Visits(steps, indices, self._outcome(indices, reports))
        if not self.pending_are_logits:
            self.context.note_labels(indices, visits.outcome.label)
        self.selector.observe(visits)  # This comes first, so that the selector can tell first visits.
        self.table.write(visits)

    def current_table(self) -> ExampleTable:
        """Copy the table and add the buffered outcomes. A flush would change what the selector chooses."""
        assert self.table is not None
        table = deepcopy(self.table)
        if self.pending:
            indices = torch.cat([batch[0] for batch in self.chosen[: len(self.pending)]], -1)
            steps = range(self.flushed, self.observed)
            table.write(Visits(steps, indices, self._outcome(indices, self.pending)))
        return table

    def _outcome(self, indices: Tensor, reports: list[Any]) -> Outcome:
        context, reports = self.context, list(_packed(reports))
        # After a resume, the first reports are on the CPU and the later ones on the model's device.
        # A copy from the CPU is safe without waiting for it, but a copy to the CPU is not.
        reports = [each.to(reports[-1].device, non_blocking=each.is_cpu) for each in reports]
        if self.pending_are_logits:
            logits = torch.cat([each.mT for each in reports], -1).to(context.device)
            return Outcome.of_logits(logits, context.labels[indices])
        return Outcome.unpacked(torch.cat(reports, -2).to(context.device))


def _packed(reports: list[Any]) -> Iterator[Tensor]:
    """Turn each run of logits and labels into packed outcomes. The other reports are tensors already."""
    for shape, run in groupby(reports, lambda each: isinstance(each, list) and each[0].shape):
        if shape:
            logits, labels = map(torch.cat, zip(*run, strict=True))
            yield Outcome.of_logits(logits.T.float(), labels).packed()
        else:
            yield from run
