"""What a learned selector has seen of a run, turned into the state of a block of candidates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ndf.selection import features
from ndf.selection.history import History
from ndf.selection.memory import Memory, lead
from ndf.selection.policy import Policy
from ndf.selection.selector import Context
from ndf.selection.stateful import Stateful

LEAST_SCANS = 16  # in a run, so that progress is never far out of date
MAX_SCAN = 16_384
DEV_CHECKS = 10
READINGS = 64  # of the climate, in a run


@dataclass(frozen=True)
class Decisions:
    """One scan's states and actions, for algorithms that learn from them."""

    step: int
    indices: Tensor
    values: Tensor
    keep: Tensor
    offsets: Tensor  # see `Policy.chances`

    def take(self, rows: Tensor) -> "Decisions":
        return Decisions(
            self.step, self.indices[rows], self.values[rows], self.keep[rows], self.offsets[rows]
        )


Watch = Callable[[Decisions], None]


def reads_classes(policy: Policy) -> bool:
    return any(features.FEATURES[name].reads_classes for name in policy.features)


class Observer(Stateful):
    constants = ("context", "policy")

    def __init__(self, context: Context, policy: Policy) -> None:
        policy.require_fit(context.classes)
        self.context, self.policy = context, policy.with_weights(policy.weights.to(context.device))
        self.fresh, self.reads_classes = policy.signal == "fresh", reads_classes(policy)
        self.adaptive = any(features.FEATURES[name].adaptive for name in policy.features)
        self.memory = Memory(context, self.reads_classes and not self.fresh, self.adaptive)
        self.history = None
        if "history" in policy.features and context.bank:
            self.history = History(context, context.bank(False))
        self.dev_accuracy, self.dev_checks, self.readings = 0.0, 0, 0
        self.rare: Tensor | None = None  # classes

    def settle(self) -> None:
        if (settled := self.memory.settle()) and self.history:
            self.history.add(*settled)

    def state(self, step: int, indices: Tensor) -> features.State:
        context, memory, climate, names = self.context, self.memory, self.memory.climate, self.policy.features
        progress = step / context.steps
        self.settle()
        of_candidates = partial(torch.index_select, dim=0, index=indices)  # far quicker than `[indices]`
        logits: Tensor | None
        if self.fresh:
            logits = context.score(indices)
            loss, rival_loss = context.both_losses(indices, logits)
            leads = lead(loss, rival_loss) if self.adaptive else None
        else:
            logits = None if memory.logits is None else of_candidates(memory.logits)
            loss = of_candidates(memory.loss)
            leads = None if memory.lead is None else of_candidates(memory.lead)
        if self.readings <= progress * READINGS:
            self.readings = int(progress * READINGS) + 1
            self._read(step)
        if "dev_accuracy" in names and self.dev_checks < int(progress * DEV_CHECKS):
            assert context.dev_accuracy
            self.dev_accuracy = max(self.dev_accuracy, context.dev_accuracy())
            self.dev_checks = int(progress * DEV_CHECKS)
        return features.State(
            loss=loss,
            logits=logits,
            leads=leads,
            noise=climate.noise,
            error=climate.error,
            weakness=climate.weakness,
            residual=climate.residual,
            epochs=step * context.batch_size / context.size,
            labels=of_candidates(context.labels) if self.reads_classes else None,
            age=(step - of_candidates(memory.step)) * (context.batch_size / context.size),
            visits=of_candidates(memory.visits),
            lengths=context.lengths(indices) if context.lengths and "length" in names else None,
            echoes=self.history.echoes(indices) if self.history else None,
            progress=progress,
            classes=context.classes,
            batch_size=context.batch_size,
            mean_loss=memory.total_loss / memory.trained if memory.trained else torch.tensor(torch.inf),
            dev_accuracy=self.dev_accuracy,
        )

    def unseen(self, state: features.State) -> Tensor:
        return torch.zeros_like(state.loss, dtype=torch.bool) if self.fresh else state.visits == 0

    def completed(self, state: features.State, favour: Tensor) -> Tensor:
        """An unseen example gets full favour, and one that was seen but gave no outcome gets the average."""
        unknown = state.loss.isnan()
        average = favour.masked_fill(unknown, torch.nan).nanmean()
        return torch.where(unknown, average, favour).masked_fill_(self.unseen(state), 1.0).nan_to_num_(1.0)

    def protected(self, indices: Tensor, favour: Tensor) -> Tensor:
        """A rare class looks hard or mislabelled to the learner, so it gets the average favour at least."""
        if self.rare is None:
            return favour
        rare = torch.isin(self.context.labels.index_select(0, indices), self.rare)
        return torch.where(rare, favour.clamp(min=favour.nanmean()), favour)

    def _read(self, step: int) -> None:
        counts = self.context.class_counts()
        if self.memory.lead is not None:
            self.memory.climate.read(step, self.memory.loss, self.memory.lead, counts)
        rare = (counts > 0) & (2 * counts * counts.count_nonzero() < counts.sum())  # under half an even share
        self.rare = rare.nonzero()[:, 0].to(self.context.device) if rare.any() else None
