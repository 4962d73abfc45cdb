"""The neural data filter: a policy decides, example by example, what reaches the learner."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ndf.selection import features
from ndf.selection.memory import Memory
from ndf.selection.policy import Policy
from ndf.selection.selector import Context
from ndf.selection.sieve import Sieve

LEAST_SCANS = 16  # in a run, so that progress is never far out of date
MAX_SCAN = 16_384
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
        self.reads_classes = any(features.FEATURES[name].reads_classes for name in policy.features)
        self.memory = Memory(context, with_logits=self.reads_classes and not self.fresh)
        self.dev_accuracy, self.dev_checks = 0.0, 0

    def observe(self, step: int, indices: Tensor, logits: Tensor) -> None:
        self.memory.observe(step, indices, logits)

    def candidates(self, step: int) -> Tensor:
        if self.fresh:
            return super().candidates(step)
        # An example's memory changes only when it is trained on, so within a pass a whole block can
        # be decided ahead. That is what keeps the cost of a step down.
        context = self.context
        block = min(context.size // 2, context.steps * context.batch_size // LEAST_SCANS)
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
        of_candidates = partial(torch.index_select, dim=0, index=indices)  # far quicker than `[indices]`
        logits: Tensor | None
        if self.fresh:
            logits = context.score(indices)
            loss = context.losses(indices, logits)
        else:
            logits = None if memory.logits is None else of_candidates(memory.logits)
            loss = of_candidates(memory.loss)
        if "dev_accuracy" in self.policy.features and self.dev_checks < int(self.progress(step) * DEV_CHECKS):
            assert context.dev_accuracy
            self.dev_accuracy = max(self.dev_accuracy, context.dev_accuracy())
            self.dev_checks = int(self.progress(step) * DEV_CHECKS)
        return features.State(
            loss=loss,
            logits=logits,
            labels=of_candidates(context.labels) if self.reads_classes else None,
            age=(step - of_candidates(memory.step)) * (context.batch_size / context.size),
            visits=of_candidates(memory.visits),
            lengths=context.lengths(indices)
            if context.lengths and "length" in self.policy.features
            else None,
            progress=self.progress(step),
            classes=context.classes,
            batch_size=context.batch_size,
            mean_loss=memory.total_loss / memory.trained if memory.trained else torch.tensor(torch.inf),
            dev_accuracy=self.dev_accuracy,
        )
