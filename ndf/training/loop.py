"""The one training loop. It serves stage-one episodes, stage-two runs and every baseline."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ndf import seeds
from ndf.data.augment import augment
from ndf.data.dataset import Split
from ndf.data.encoders import PAD
from ndf.errors import Diverged
from ndf.selection.baselines.plain import Uniform
from ndf.selection.selector import Context, Selector
from ndf.training.devices import bfloat16_pays, clock
from ndf.training.scoring import logits_of
from ndf.training.setup import Setup

STEPS_BETWEEN_CHECKS = 64  # a check reads the loss back from the device, so a step never does
DIVERGED_LOSS = 100  # times the loss of guessing


class Training:
    """One learner being trained. `seconds` counts selection and steps, but not the caller's tests."""

    def __init__(
        self,
        setup: Setup,
        train: Split,
        make_selector: Callable[[Context], Selector],
        *,
        seed: int,
        steps: int | None = None,
        dev: Split | None = None,
        keep_ledger: bool = False,
    ) -> None:
        self.setup, self.seed, self.dev = setup, seed, dev
        self.data = train.to(setup.device)
        self.steps = steps or setup.steps(len(train))
        self.model = setup.learner.build(setup.task, seed)
        self.model.to(setup.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizer = setup.recipe.make_optimizer(self.model.parameters())
        self.bfloat16 = bfloat16_pays(setup.device, setup.recipe.batch_size, setup.learner.bfloat16_from)
        self.random = seeds.generator(seed, "augment", setup.device)
        self.step = self.scored = 0
        self.loss = math.nan  # the mean over the steps of the last `run_to`

        start = clock(setup.device)
        self.selector = make_selector(
            Context(
                labels=self.data.labels,
                classes=setup.task.classes,
                batch_size=setup.recipe.batch_size,
                steps=self.steps,
                seed=seed,
                score=self._score,
                lengths=self._lengths if setup.task.tokens else None,
                dev_accuracy=self._dev_accuracy if dev else None,
                reference_losses=self._reference_losses,
                keep_ledger=keep_ledger,
            )
        )
        self.seconds = clock(setup.device) - start

    @property
    def trained(self) -> int:
        return self.step * self.setup.recipe.batch_size

    def stops(self, count: int) -> list[int]:
        """Up to `count` evenly spaced steps, the last of which ends the run."""
        return sorted({-(-self.steps * part // count) for part in range(1, count + 1)})

    def run_to(self, stop: int, tick: Callable[[int], None] | None = None) -> None:
        first, total = self.step, 0.0
        while self.step < stop:
            count = min(STEPS_BETWEEN_CHECKS, stop - self.step)
            start = clock(self.setup.device)
            loss = torch.stack([self._train_step() for _ in range(count)]).mean().item()
            self.seconds += clock(self.setup.device) - start
            if not loss < DIVERGED_LOSS * math.log(self.setup.task.classes):
                raise self._diverged(f"the loss reached {loss:.3g}")
            total += loss * count
            self.loss = total / (self.step - first)
            if tick:
                tick(self.step)

    def _train_step(self) -> Tensor:
        recipe = self.setup.recipe
        indices, weights = self.selector.batch(self.step)
        inputs, labels = self.data.inputs.index_select(0, indices), self.data.labels.index_select(0, indices)
        if recipe.shift or recipe.flip:
            inputs = augment(inputs, recipe.shift, recipe.flip, self.random)
        with torch.autocast(self.setup.device.type, torch.bfloat16, enabled=self.bfloat16):
            logits = self.model(inputs).float()
        reduction = "mean" if weights is None else "none"
        loss = cross_entropy(logits, labels, reduction=reduction)
        if weights is not None:
            loss = (loss * weights).mean()
        loss.backward()
        group = self.optimizer.param_groups[0]
        group["lr"] = recipe.rate(self.step, self.steps, len(self.data))
        self.optimizer.step()
        for parameter in group["params"]:
            parameter.grad = None
        self.selector.observe(self.step, indices, logits.detach())
        self.step += 1
        return loss.detach()

    def logits(self, inputs: Tensor) -> Tensor:
        return logits_of(self.model, inputs.to(self.setup.device), self.bfloat16)

    def accuracy(self, split: Split) -> float:
        logits = self.logits(split.inputs)
        if not logits.isfinite().all():
            raise self._diverged("the outputs were not finite")
        return int((logits.argmax(1) == split.labels.to(logits.device)).sum()) / len(split)

    def _diverged(self, sign: str) -> Diverged:
        return Diverged(
            f"training diverged: {sign} by step {self.step:,} of {self.steps:,}; "
            f"try an --lr below {self.setup.recipe.lr:g}"
        )

    def _score(self, indices: Tensor) -> Tensor:
        self.scored += len(indices)
        return self.logits(self.data.inputs.index_select(0, indices))

    def _lengths(self, indices: Tensor) -> Tensor:
        return (self.data.inputs[indices] != PAD).float().mean(1)

    def _dev_accuracy(self) -> float:
        assert self.dev
        self.scored += len(self.dev)
        return self.accuracy(self.dev)

    def _reference_losses(self) -> Tensor:
        """Cross-fitted: a proxy trained on each half scores the other, so the learner keeps all its data."""
        order = torch.randperm(len(self.data), generator=seeds.generator(self.seed, "halves"))
        halves = order.to(self.setup.device).tensor_split(2)
        setup = self.setup.reference(len(halves[0]))
        losses = torch.empty(len(self.data), device=setup.device)
        for seen, unseen in (halves, halves[::-1]):
            reference = Training(
                setup, self.data.take(seen), Uniform, seed=seeds.derive(self.seed, "reference")
            )
            reference.run_to(reference.steps)
            other = self.data.take(unseen)
            losses[unseen] = cross_entropy(reference.logits(other.inputs), other.labels, reduction="none")
        self.scored += len(losses)
        return losses
