"""Running a selector ahead of a loop that reports late."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ndf import seeds
from ndf.ranks import Ranks
from ndf.selection.filter import Filter
from ndf.selection.methods import Method
from ndf.selection.order import Order
from ndf.selection.outcomes import require_valid
from ndf.selection.selector import NO_LABEL, Batch, Context
from ndf.selection.stateful import Stateful

MOST_HELD = 16  # steps whose outcomes are fetched from the device together


class Planner(Stateful):
    """Workers ask for batches early. So that timing cannot matter, the batch of step t is always chosen
    from the outcomes before step t − `lag`, rounded down to a block. Every rank holds the same planner.
    """

    constants = ("ranks", "lag", "scorer", "context", "policies")

    def __init__(
        self,
        method: Method,
        size: int,
        batch_size: int,
        steps: int,
        seed: int,
        lag: int,
        scorer: Callable[[Tensor, int], Tensor] | None,
    ) -> None:
        self.ranks, self.lag, self.scorer = Ranks.current(), lag, scorer
        self.labels = torch.full((size,), NO_LABEL, dtype=torch.int32)  # as outcomes reveal them
        self.context = Context(
            labels=self.labels,
            classes=2,
            batch_size=batch_size * self.ranks.count,
            steps=steps,
            seed=seed,
            score=self._score,
            reduced=True,
        )
        self.selector = method(self.context)
        # The first serves until a label is heard.
        self.policies = [each.learned for each in (method.without_logits, method) if each.learned]
        self.labelled = False
        self.heard = self.observed = self.scans = 0
        self.chosen: list[Batch] = []  # from step `heard` on
        self.outcomes: list[Tensor] = []  # likewise

    def load_state_dict(self, state: dict[str, Any], device: torch.device) -> None:
        super().load_state_dict(state, device)
        self.labels = self.context.labels.copy_(self.labels)  # the selector reads the same tensor

    def share(self, step: int) -> Batch:
        """This rank's part of a step's batch."""
        while (next_step := self.heard + len(self.chosen)) <= step:
            block = max(1, min(MOST_HELD, self.context.size // (16 * self.context.batch_size)))
            self._tell(min((next_step - self.lag) // block * block, self.observed) - self.heard)
            if isinstance(self.selector, Filter | Order):
                self.selector.observer.policy = self.policies[self.labelled]
            indices, weights = self.selector.batch(next_step)
            self.chosen.append(Batch(indices.clone(), weights))  # a view would hold on to its whole pass
        indices, weights = self.chosen[step - self.heard]
        return Batch(self.ranks.share(indices), None if weights is None else self.ranks.share(weights))

    def observe(self, outcome: Tensor) -> None:
        outcome = self.ranks.gather(outcome, self.context.batch_size)
        if not self.observed:  # later ones are checked when they reach the CPU
            require_valid(outcome)
        self.outcomes.append(outcome)
        self.observed += 1

    def _tell(self, count: int) -> None:
        if count <= 0:
            return
        indices = torch.stack([batch[0] for batch in self.chosen[:count]])
        outcomes = torch.stack([each.to(self.outcomes[-1].device) for each in self.outcomes[:count]]).cpu()
        require_valid(outcomes)
        del self.chosen[:count], self.outcomes[:count]
        self._note_labels(indices.flatten(), outcomes[..., 2].flatten())
        for rows, losses in zip(indices, outcomes[..., :2], strict=True):
            self.selector.observe(self.heard, rows, losses)
            self.heard += 1

    def _score(self, indices: Tensor) -> Tensor:
        assert self.scorer
        self.scans += 1
        seed = seeds.derive(self.context.seed, "scan", self.scans, self.ranks.rank)
        outcomes = self.ranks.gather(self.scorer(self.ranks.share(indices), seed), len(indices)).cpu()
        require_valid(outcomes)
        self._note_labels(indices, outcomes[:, 2])
        return outcomes[:, :2]

    def _note_labels(self, indices: Tensor, labels: Tensor) -> None:
        new = (self.labels.index_select(0, indices) == NO_LABEL) & (labels >= 0)
        if new.any():
            self.labels[indices[new]] = labels[new].int()
            self.labelled = True
