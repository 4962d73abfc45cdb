"""Learned ordering: a policy scores a bounded pool of candidates, and the best are trained on next.

An example's claim grows with the time that it has waited, so a blank policy is close to plain shuffling,
and a score sets how soon an example returns. That is spaced repetition, where a filter tosses coins.
"""

import torch
from torch import Tensor

from ndf import seeds
from ndf.selection import features
from ndf.selection.ledger import Ledger
from ndf.selection.observer import LEAST_SCANS, MAX_SCAN, Decisions, Observer, Watch
from ndf.selection.policy import SHARPNESS, Policy
from ndf.selection.selector import Batch, Context, Selector, Stream

POOL = {"remembered": 6, "fresh": 3}  # candidates for each example drawn
PATIENCE = 4.0  # the weight of log(epochs waited)


def relative_rates(scores: Tensor) -> Tensor:
    """Of being drawn, beside the highest: an example returns once its wait makes up for its score."""
    return ((scores - scores.max()) * SHARPNESS / PATIENCE).exp()


class Order(Selector):
    constants = ("context", "watch")

    def __init__(self, context: Context, policy: Policy, watch: Watch | None = None) -> None:
        super().__init__(context)
        self.observer, self.watch = Observer(context, policy), watch
        self.stream = Stream(context)
        self.random = seeds.generator(context.seed, "coins", context.device)
        self.queue = self.waiting = torch.empty(0, dtype=torch.long, device=context.device)
        self.epoch = context.size / context.batch_size  # in steps
        self.drawn_at = torch.full(
            (context.size,), -round(self.epoch), dtype=torch.int32, device=context.device
        )
        # Memory changes only with training, so one scoring serves several batches.
        most = min(context.size // 2, MAX_SCAN) // (POOL[policy.signal] * context.batch_size)
        batches = 1 if self.observer.fresh else max(1, min(most, context.steps // LEAST_SCANS))
        self.draw_size = batches * context.batch_size
        if context.keep_ledger:
            self.ledger = Ledger(context.size, context.device)

    def observe(self, step: int, indices: Tensor, outputs: Tensor) -> None:
        self.observer.memory.observe(step, indices, outputs)

    def batch(self, step: int) -> Batch:
        size = self.context.batch_size
        while len(self.queue) < size:
            self.queue = torch.cat([self.queue, self.draw(step)])
        taken, self.queue = self.queue[:size], self.queue[size:]
        return Batch(taken)

    def pool(self) -> Tensor:
        """Distinct candidates. A pure reordering keeps the undrawn ones waiting until their pass is done."""
        policy, stream = self.observer.policy, self.stream
        wanted = POOL[policy.signal] * self.draw_size
        if policy.mode == "order":
            if len(stream.rest) < wanted:
                stream.shuffle()
            return stream.up_to(wanted)
        if len(self.waiting) and not len(stream.rest):
            return self.waiting
        return torch.cat([self.waiting, stream.up_to(wanted - len(self.waiting))])

    def protected(self, indices: Tensor, scores: Tensor) -> Tensor:
        """The average that a rare class is owed is one of rates, not of scores."""
        rates = relative_rates(scores)
        raised = self.observer.protected(indices, rates)
        return torch.where(raised > rates, scores.max() + raised.log() * PATIENCE / SHARPNESS, scores)

    def draw(self, step: int) -> Tensor:
        context, policy, indices = self.context, self.observer.policy, self.pool()
        state = self.observer.state(step, indices)
        values, unseen = features.compute(policy.features, state), state.loss.isnan()
        scores = policy.scores(values).masked_fill_(unseen, 0.0).nan_to_num_(0.0, 0.0, 0.0)
        given = self.protected(indices, scores) if context.rare else scores
        waited = (step + 1 - self.drawn_at.index_select(0, indices)) / self.epoch
        urgency = PATIENCE * waited.log()
        noise = torch.rand(len(indices), generator=self.random, device=context.device).logit_(1e-7)
        claims = SHARPNESS * given + urgency + noise
        if len(self.queue):  # the end of the last pass shares its batch with the start of this one
            claims.masked_fill_(torch.isin(indices, self.queue), -torch.inf)
        count = min(self.draw_size - len(self.queue), len(indices))
        best, places = claims.topk(count, sorted=policy.mode == "reorder")
        drawn = indices.index_select(0, places)
        self.drawn_at.index_fill_(0, drawn, step)
        keep = torch.zeros_like(unseen).index_fill_(0, places, True)
        if policy.mode == "reorder":
            self.waiting = indices[~keep]
        if self.ledger:
            self.ledger.record(indices, state.loss, keep, count, step / context.steps, self.stream.passes)
        if self.watch:  # under logistic noise, beating the weakest winner is a coin toss like the filter's
            decisions = Decisions(step, indices, values, keep, urgency - best.min())
            self.watch(decisions.take(~unseen & (given == scores)))
        if policy.mode == "reorder":
            return drawn
        return drawn[torch.randperm(count, generator=self.random, device=context.device)]
