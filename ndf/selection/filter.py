"""The neural data filter: a policy decides, example by example, what reaches the learner."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ndf.selection import features
from ndf.selection.memory import Memory
from ndf.selection.policy import Policy
from ndf.selection.selector import Context
from ndf.selection.sieve import Sieve

SCANS_A_PASS = 8
MAX_SCAN = 8192
DEV_CHECKS = 10


@dataclass(frozen=True)
class Decisions:
    """One scan's states and actions, for algorithms that learn from them."""

    step: int
    values: Tensor
    keep: Tensor


class Filter(Sieve):
    def __init__(self, context: Context, policy: Policy, trace: list[Decisions] | None = None) -> None:
        super().__init__(context)
        policy.require_fit(context.classes)
        self.policy = policy.with_weights(policy.weights.to(context.device))
        self.trace = trace
        self.fresh = policy.signal == "fresh"
        needs_logits = any(features.FEATURES[name].needs_logits for name in policy.features)
        self.memory = Memory(context, with_logits=needs_logits and not self.fresh)
        self.dev_accuracy, self.dev_checks = 0.0, 0

    def observe(self, step: int, indices: Tensor, logits: Tensor) -> None:
        self.memory.observe(step, indices, logits)

    def candidates(self, step: int) -> Tensor:
        if self.fresh:
            return super().candidates(step)
        # An example's memory changes only when it is trained on, so within a pass a whole block can
        # be decided ahead. That is what keeps the cost of a step down.
        context = self.context
        block = min(context.size, context.steps * context.batch_size) // SCANS_A_PASS
        return self.stream.up_to(max(context.batch_size, min(block, MAX_SCAN)))

    def decide(self, step: int, indices: Tensor) -> tuple[Tensor, Tensor]:
        state = self.state(step, indices)
        values = features.compute(self.policy.features, state)
        unseen = state.loss.isnan()
        keep = self.toss(self.policy.chances(values)) | unseen
        if self.trace is not None:
            self.trace.append(Decisions(step, values[~unseen], keep[~unseen]))
        return keep, state.loss

    def state(self, step: int, indices: Tensor) -> features.State:
        context, memory = self.context, self.memory
        memory.settle()
        logits: Tensor | None
        if self.fresh:
            logits = context.score(indices)
            loss = context.losses(indices, logits)
        else:
            logits = None if memory.logits is None else memory.logits[indices]
            loss = memory.loss[indices]
        if "dev_accuracy" in self.policy.features and self.dev_checks < int(self.progress(step) * DEV_CHECKS):
            assert context.dev_accuracy
            self.dev_accuracy = max(self.dev_accuracy, context.dev_accuracy())
            self.dev_checks = int(self.progress(step) * DEV_CHECKS)
        return features.State(
            loss=loss,
            logits=logits,
            labels=context.labels[indices],
            age=(step - memory.step[indices]) * (context.batch_size / context.size),
            visits=memory.visits[indices],
            lengths=context.lengths(indices)
            if context.lengths and "length" in self.policy.features
            else None,
            progress=self.progress(step),
            classes=context.classes,
            batch_size=context.batch_size,
            mean_loss=memory.total_loss / memory.trained if memory.trained else torch.tensor(torch.inf),
            dev_accuracy=self.dev_accuracy,
        )
