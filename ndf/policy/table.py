"""The per-example table: what the learner made of each example when it trained on it."""

from typing import NamedTuple

import torch
from torch import Tensor

from ndf.policy.outcome import Outcome, without_label
from ndf.stateful import Stateful

MAX_MARGIN = 20.0
SUMMED_MARGIN = 3.0  # One visit adds at most this much to `margin_sum`, so that no visit outweighs the rest.


class Visits(NamedTuple):
    """The examples of some consecutive training steps, and their outcomes."""

    steps: range
    indices: Tensor
    outcome: Outcome


class ExampleTable(Stateful):
    """Each column is [examples], or [runs, examples] when several runs train as one batch."""

    constants = ("scratch",)

    def __init__(
        self, shape: tuple[int, ...], device: torch.device, classes: int = 0, doubts: bool = False
    ) -> None:
        """With `classes`, the table keeps the last logits too. With `doubts`, it tracks suspect labels."""

        def column(fill: float, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.full(shape, fill, dtype=dtype, device=device)

        self.seen = column(False, torch.bool)
        self.visits = column(0, torch.int32)
        self.step = column(0, torch.int32)  # The step of the last visit, to within a few steps.
        # These are NaN until the first visit, and after a visit that had no outcome.
        self.loss, self.margin = column(torch.nan), column(torch.nan)
        self.mean_margin = column(torch.nan)  # Each visit halves the weight of the earlier ones.
        self.margin_sum = column(0.0)
        self.logits = self.loss.new_zeros(*shape[:-1], classes, shape[-1]) if classes else None
        self.doubt_sums = self.loss.new_zeros(2, *shape) if doubts else None  # Weighted doubt, and weight.
        self.runner_up = column(0, torch.int32) if doubts else None  # This is from the last visit.
        self.scratch = column(0, torch.int32)

    def write(self, visits: Visits) -> None:
        indices, outcome = visits.indices, visits.outcome
        margin = outcome.margin.clamp(-MAX_MARGIN, MAX_MARGIN)
        mean_margin = self.next_mean_margin(visits)
        last = self.last_places(indices)
        self.loss.scatter_(-1, indices, outcome.loss.gather(-1, last))
        self.margin.scatter_(-1, indices, margin.gather(-1, last))
        self.mean_margin.scatter_(-1, indices, mean_margin.gather(-1, last))
        added = margin.clamp(-SUMMED_MARGIN, SUMMED_MARGIN).nan_to_num_(0.0)
        self.margin_sum.scatter_(-1, indices, self.margin_sum.gather(-1, indices) + added.gather(-1, last))
        self.seen.scatter_(-1, indices, True)
        self.step.scatter_(-1, indices, (visits.steps[0] + visits.steps[-1]) // 2)
        self.visits.scatter_add_(-1, indices, torch.ones_like(indices, dtype=torch.int32))
        self._write_doubts(visits, last)
        if self.logits is not None and outcome.logits is not None:
            indices, last = (each.unsqueeze(-2).expand_as(outcome.logits) for each in (indices, last))
            self.logits.scatter_(-1, indices, outcome.logits.gather(-1, last))

    def next_mean_margin(self, visits: Visits) -> Tensor:
        margin = visits.outcome.margin.clamp(-MAX_MARGIN, MAX_MARGIN)
        before = self.mean_margin.gather(-1, visits.indices)
        return torch.where(before.isnan(), margin, (before + margin) / 2)

    def _write_doubts(self, visits: Visits, last: Tensor) -> None:
        """Doubt is (1 + p(runner-up) − p(label)) / 2. A visit's weight grows with the square of its step."""
        steps, indices, (loss, runner_up_loss, label, logits) = visits
        if self.doubt_sums is None or self.runner_up is None or logits is None:
            return
        doubt = (1 + (-runner_up_loss).exp() - (-loss).exp()) / 2
        weights = torch.arange(
            steps.start + 1, steps.stop + 1, dtype=torch.float32, device=loss.device
        ).square()
        weights = weights.repeat_interleave(len(indices) // len(steps))
        self.doubt_sums.scatter_add_(1, indices.expand(2, -1), torch.stack([weights * doubt, weights]))
        self.runner_up.scatter_(0, indices, without_label(logits, label).max(0).indices.int()[last])

    def last_places(self, indices: Tensor) -> Tensor:
        """Find where each index occurs last. On a GPU, a write to a repeated index has no defined winner."""
        places = torch.arange(indices.shape[-1], dtype=torch.int32, device=indices.device).expand_as(indices)
        self.scratch.scatter_reduce_(-1, indices, places, "amax", include_self=False)
        return self.scratch.gather(-1, indices).long()
