"""Learned ordering: a policy scores a bounded pool of candidates, and the best are trained on next.

An example's claim is its rate, the sigmoid of its score, times how long it has waited. So it returns about as
often as under a filter with the same weights, but evenly spaced, where the filter tosses coins. Each draw
is dealt into batches with the same mix of classes, which takes that noise out of the gradient.
"""

import torch
from torch import Tensor

from ndf import seeds
from ndf.selection import features
from ndf.selection.ledger import Ledger
from ndf.selection.observer import LEAST_SCANS, MAX_SCAN, Decisions, Observer, Watch
from ndf.selection.policy import PATIENCE, Policy
from ndf.selection.selector import Batch, Context, Selector, Stream

POOL = {"remembered": 8, "fresh": 3}  # candidates for each example drawn
LEAST_RATE = 1e-6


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
        most = min(context.size, MAX_SCAN) // (POOL[policy.signal] * context.batch_size)
        batches = 1 if self.observer.fresh else max(1, min(most, context.steps // LEAST_SCANS))
        self.draw_size = batches * context.batch_size
        if context.keep_ledger:
            self.ledger = Ledger(context.size, context.device)

    def observe(self, step: int, indices: Tensor, outputs: Tensor) -> None:
        self.observer.memory.observe(step, indices, outputs)

    @property
    def blind(self) -> bool:
        """There is nothing to remember in the first pass, so it takes each example once."""
        finished = self.stream.passes - bool(len(self.stream.rest))
        return not (finished or self.observer.fresh)

    def batch(self, step: int) -> Batch:
        size = self.context.batch_size
        while len(self.queue) < size:
            self.queue = torch.cat([self.queue, self.unseen(step) if self.blind else self.draw(step)])
        taken, self.queue = self.queue[:size], self.queue[size:]
        return Batch(taken)

    def unseen(self, step: int) -> Tensor:
        self.observer.settle()
        drawn = self.stream.up_to(self.draw_size)
        self.drawn_at.index_fill_(0, drawn, step)
        if self.ledger:
            loss = self.observer.memory.loss.index_select(0, drawn)
            self.ledger.record(drawn, loss, loss.isnan(), len(drawn), step / self.context.steps, 1)
        return self.dealt(drawn)

    def dealt(self, drawn: Tensor) -> Tensor:
        """In class order, one to each batch in turn, like cards. The queue's part batch is filled first.

        The batches are then shuffled, or a class too small to reach them all would come in a run.
        """
        size = self.context.batch_size
        head = -len(self.queue) % size
        end = len(drawn) - (len(drawn) - head) % size
        if end - head <= size:
            return drawn
        cards = drawn[head:end]
        places = self.context.labels.index_select(0, cards).argsort(stable=True).view(size, -1).T
        places = places[torch.randperm(len(places), generator=self.random, device=places.device)]
        # Back in their random order within a batch, so that a rank's share of it is not all one class.
        return torch.cat([drawn[:head], cards[places.sort().values.flatten()], drawn[end:]])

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

    def draw(self, step: int) -> Tensor:
        context, policy, indices = self.context, self.observer.policy, self.pool()
        state = self.observer.state(step, indices)
        unseen = state.loss.isnan()
        rates = self.observer.completed(state, policy.judge(state).sigmoid_()).clamp_(LEAST_RATE)
        given = self.observer.protected(indices, rates)
        waited = (step + 1 - self.drawn_at.index_select(0, indices)) / self.epoch
        urgency = PATIENCE * waited.log()
        noise = torch.rand(len(indices), generator=self.random, device=context.device).logit(1e-7)
        claims = PATIENCE * given.log() + urgency + noise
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
            decisions = Decisions(
                step, indices, features.compute(policy.features, state), keep, urgency - best.min()
            )
            self.watch(decisions.take(~unseen & (given == rates)))
        if policy.mode == "reorder":
            return drawn
        return self.dealt(drawn[torch.randperm(count, generator=self.random, device=context.device)])
