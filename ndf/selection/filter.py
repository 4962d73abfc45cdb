"""The neural data filter: a policy decides, example by example, what reaches the learner."""

import torch
from torch import Tensor

from ndf.selection import features
from ndf.selection.observer import LEAST_SCANS, MAX_SCAN, Decisions, Observer, Watch
from ndf.selection.policy import Policy
from ndf.selection.selector import Context
from ndf.selection.sieve import Sieve


class Filter(Sieve):
    constants = ("context", "watch")

    def __init__(self, context: Context, policy: Policy, watch: Watch | None = None) -> None:
        super().__init__(context)
        self.observer, self.watch = Observer(context, policy), watch

    def observe(self, step: int, indices: Tensor, outputs: Tensor) -> None:
        self.observer.memory.observe(step, indices, outputs)

    def candidates(self, step: int) -> Tensor:
        if self.observer.fresh:
            return super().candidates(step)
        # An example's memory changes only when it is trained on, so within a pass a whole block can
        # be decided ahead. That is what keeps the cost of a step down.
        context = self.context
        block = min(context.size // 2, context.steps * context.batch_size // LEAST_SCANS)
        return self.stream.up_to(max(context.batch_size, min(block, MAX_SCAN)))

    def decide(self, step: int, indices: Tensor) -> tuple[Tensor, Tensor]:
        policy, state = self.observer.policy, self.observer.state(step, indices)
        chances, unseen = policy.chances(policy.judge(state)), state.loss.isnan()
        given = self.observer.protected(indices, self.observer.completed(state, chances))
        keep = self.toss(given)
        if self.watch:
            values = features.compute(policy.features, state)
            decisions = Decisions(step, indices, values, keep, torch.zeros_like(chances))
            self.watch(decisions.take(~unseen & (given == chances)))
        return keep, state.loss
