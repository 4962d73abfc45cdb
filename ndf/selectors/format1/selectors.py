"""The filter and the ordering that run a format-1 policy."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ndf.policy.outcome import NO_LABEL
from ndf.policy.table import MAX_MARGIN, Visits
from ndf.selectors.format1.features import State
from ndf.selectors.format1.policy import Format1Policy
from ndf.selectors.format1.statistics import History, RunStatistics
from ndf.selectors.protocol import Batch, Context, QueueSelector, Selector
from ndf.selectors.rejection import RejectionSampler

MIN_SCANS, MAX_SCAN = 16, 16_384
DEV_CHECKS, UPDATES = 10, 64  # A run has this many dev checks, and updates of its statistics.
SHARPNESS = 4.0


class _Scoring(QueueSelector):
    constants = ("context", "policies")

    def __init__(self, context: Context, policy: Format1Policy) -> None:
        super().__init__(context)
        policy.require_fit(context.classes)
        self.policies = [
            replace(each, weights=each.weights.to(context.device)) for each in (policy.for_losses(), policy)
        ]
        self.labelled = context.labelled
        self.fresh = policy.signal == "fresh"
        self.run = RunStatistics(context)
        bank = context.probe.feature_bank(False) if "history" in policy.features else None
        self.history = None if bank is None else History(context, bank)
        self.total_loss, self.trained = context.table.loss.new_zeros(()), 0
        self.dev_accuracy, self.dev_checks, self.updates = 0.0, 0, 0
        self.rare_classes: Tensor | None = None

    @property
    def policy(self) -> Format1Policy:
        return self.policies[self.labelled]

    def batch(self, step: int) -> Batch:
        self.labelled = self.context.labelled  # The policy never changes in the middle of a batch.
        return super().batch(step)

    def observe(self, visits: Visits) -> None:
        loss, runner_up_loss, *_ = visits.outcome
        self.run.add(loss, runner_up_loss, self.context.table.next_mean_margin(visits))
        self.total_loss, self.trained = self.total_loss + loss.nansum(), self.trained + len(loss)
        if self.history:
            self.history.add(visits.indices, loss)

    def rates(self, step: int, indices: Tensor, floor: float) -> tuple[Tensor, Tensor]:
        """Return the candidates' rates, and the losses that those rest on."""
        state = self._state(step, indices)
        rates, unknown = self.policy.scores(state).sigmoid_().clamp_(min=floor), state.loss.isnan()
        # An example with no outcome gets the average rate, or 1 if it is unseen.
        if not unknown.is_cpu or unknown.any():
            rates = torch.where(unknown, rates.masked_fill(unknown, torch.nan).nanmean(), rates)
            if not self.fresh:
                rates.masked_fill_(state.visits == 0, 1.0)
        rates.nan_to_num_(1.0)
        if self.rare_classes is not None:  # A rare class looks mislabelled, so it gets the average at least.
            rates = torch.where(
                torch.isin(state.labels, self.rare_classes), rates.clamp(min=rates.mean()), rates
            )
        return rates, state.loss

    def _state(self, step: int, indices: Tensor) -> State:
        context, table, names = self.context, self.context.table, self.policy.features
        progress, read = step / context.steps, partial(torch.index_select, dim=-1, index=indices)
        if self.fresh:
            outcome = context.score(indices)
            loss, margin, logits = outcome.loss, outcome.margin, outcome.logits
        else:
            loss, margin = read(table.loss), read(table.mean_margin)
            logits = None if table.logits is None else read(table.logits)
        if self.updates <= progress * UPDATES:
            self.updates = int(progress * UPDATES) + 1
            counts = (context.labels - NO_LABEL).bincount(minlength=2)[1:].cpu()
            self.run.update(step, counts)
            rare = (counts > 0) & (2 * counts * counts.count_nonzero() < counts.sum())
            self.rare_classes = rare.nonzero()[:, 0].to(context.device) if rare.any() else None
        if "dev_accuracy" in names and self.dev_checks < int(progress * DEV_CHECKS):
            hits = context.probe.score_dev().margin > 0
            self.dev_accuracy = max(self.dev_accuracy, int(hits.sum()) / len(hits))
            self.dev_checks = int(progress * DEV_CHECKS)
        return State(
            loss=loss,
            margin=margin.clamp(-MAX_MARGIN, MAX_MARGIN),
            logits=logits,
            labels=read(context.labels),
            age=(step - read(table.step)).float() * (context.batch_size / context.size),
            visits=read(table.visits).float(),
            lengths=context.probe.lengths(indices) if "length" in names else None,
            history=self.history.features(indices) if self.history else None,
            progress=progress,
            epochs=step * context.batch_size / context.size,
            classes=context.classes,
            batch_size=context.batch_size,
            mean_loss=self.total_loss / self.trained if self.trained else self.total_loss + torch.inf,
            dev_accuracy=self.dev_accuracy,
            noise=self.run.noise,
            error=self.run.error,
            weakness=self.run.weakness,
            residual=self.run.residual,
        )


class _Filter(_Scoring, RejectionSampler):
    def candidates(self, step: int) -> Tensor:
        if self.fresh:
            return super().candidates(step)
        context = self.context
        block = min(context.size // 2, context.steps * context.batch_size // MIN_SCANS)
        return self.stream.up_to(max(context.batch_size, min(block, MAX_SCAN)))

    def decide(self, step: int, indices: Tensor) -> tuple[Tensor, Tensor]:
        chances, loss = self.rates(step, indices, self.policy.floor)
        return self.toss(chances), loss


class _Ordering(_Scoring):
    def __init__(self, context: Context, policy: Format1Policy) -> None:
        super().__init__(context, policy)
        self.waiting = self.queue
        self.epoch = context.size / context.batch_size  # This is in steps.
        self.drawn_at = torch.full_like(context.table.step, -round(self.epoch))
        self.pool = 3 if self.fresh else 8
        most = min(context.size, MAX_SCAN) // (self.pool * context.batch_size)
        self.draw_size = context.batch_size * (
            1 if self.fresh else max(1, min(most, context.steps // MIN_SCANS))
        )

    def choose(self, step: int) -> Batch:
        if self.fresh or self.stream.passes > bool(len(self.stream.rest)):
            return Batch(self._draw(step))
        drawn = self.stream.up_to(self.draw_size)  # The first pass takes each example once.
        self.drawn_at.index_fill_(0, drawn, step)
        loss = self.context.table.loss.index_select(0, drawn)
        self.record(step, drawn, loss, loss.isnan())
        return Batch(self._stratified(drawn))

    def _candidates(self) -> Tensor:
        stream, wanted = self.stream, self.pool * self.draw_size
        if self.policy.mode == "order":
            if len(stream.rest) < wanted:
                stream.shuffle()
            return stream.up_to(wanted)
        if len(self.waiting) and not len(stream.rest):
            return self.waiting
        return torch.cat([self.waiting, stream.up_to(wanted - len(self.waiting))])

    def _draw(self, step: int) -> Tensor:
        indices, reorders = self._candidates(), self.policy.mode == "reorder"
        rates, loss = self.rates(step, indices, 1e-6)
        waited = (step + 1 - self.drawn_at.index_select(0, indices)).float() / self.epoch
        priority = SHARPNESS * rates.log() + SHARPNESS * waited.log() + self.uniform(len(indices)).logit(1e-7)
        if len(self.queue):  # The end of the last pass shares its batch with the start of this one.
            priority.masked_fill_(torch.isin(indices, self.queue), -torch.inf)
        count = min(self.draw_size - len(self.queue), len(indices))
        places = priority.topk(count, sorted=reorders).indices
        drawn = indices.index_select(0, places)
        self.drawn_at.index_fill_(0, drawn, step)
        keep = torch.zeros_like(indices, dtype=torch.bool).index_fill_(0, places, True)
        self.record(step, indices, loss, keep)
        if reorders:
            self.waiting = indices[~keep]
            return drawn
        return self._stratified(drawn[torch.randperm(count, generator=self.random, device=drawn.device)])

    def _stratified(self, drawn: Tensor) -> Tensor:
        """Give each whole batch the same mix of classes, after filling the queue's part of a batch."""
        size = self.context.batch_size
        head = -len(self.queue) % size
        end = len(drawn) - (len(drawn) - head) % size
        if end - head <= size:
            return drawn
        whole = drawn[head:end]
        places = self.context.labels.index_select(0, whole).argsort(stable=True).view(size, -1).T
        places = places[torch.randperm(len(places), generator=self.random, device=places.device)]
        return torch.cat([drawn[:head], whole[places.sort().values.flatten()], drawn[end:]])


def make_selector(context: Context, policy: Format1Policy) -> Selector:
    return (_Filter if policy.mode == "filter" else _Ordering)(context, policy)
