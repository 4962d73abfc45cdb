"""The one training loop. It serves stage-one episodes, stage-two runs and every baseline."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ndf import seeds
from ndf.data.augment import augment
from ndf.data.dataset import Split
from ndf.data.encoding.text import PAD
from ndf.errors import Diverged, NdfError
from ndf.learners.bank import feature_bank
from ndf.ranks import ALONE, Ranks
from ndf.selection.baselines.plain import Uniform
from ndf.selection.selector import Context, Selector
from ndf.selection.stateful import Stateful
from ndf.training.devices import bfloat16_pays, clock, threads
from ndf.training.scoring import accuracy_of, logits_of
from ndf.training.setup import Setup
from ndf.training.suspects import Suspicion

STEPS_BETWEEN_CHECKS = 64  # a check reads the loss back from the device, so a step never does
DIVERGED_LOSS = 100  # times the loss of guessing


class Training(Stateful):
    """One learner being trained. `seconds` counts selection and steps, but not the caller's tests.

    Ranks all hold the same selector and the whole batch; each takes its share through the network, and all
    hear every outcome.
    """

    constants = ("setup", "seed", "epoch", "data", "dev", "ranks", "network", "bfloat16")

    def __init__(
        self,
        setup: Setup,
        train: Split,
        make_selector: Callable[[Context], Selector],
        *,
        seed: int,
        steps: int | None = None,
        epoch: int | None = None,
        dev: Split | None = None,
        keep_ledger: bool = False,
        find_suspects: bool = False,
        ranks: Ranks = ALONE,
    ) -> None:
        self.setup, self.seed, self.dev, self.ranks = setup, seed, dev, ranks
        self.data = train.to(setup.device)
        self.epoch = epoch or len(train)  # examples, as the budget and the schedule count them
        self.steps = steps or setup.steps(self.epoch)
        self.model = setup.learner.build(setup.task, seed).to(setup.device)
        if setup.task.sample.ndim == 4 and not setup.learner.as_given:
            self.model.to(memory_format=torch.channels_last)
        self.network = self._wrapped()
        self.optimizer = setup.make_optimizer(self.model.parameters())
        self.scales = [group["lr"] / setup.recipe.lr for group in self.optimizer.param_groups]
        self.bfloat16 = not setup.learner.as_given and bfloat16_pays(
            setup.device, setup.recipe.batch_size, setup.learner.bfloat16_from
        )
        self.random = seeds.generator(seed, "augment", setup.device)
        self.suspicion = Suspicion(self.data.labels, self.steps) if find_suspects else None
        self.step = self.scored = 0
        self.loss_sum = 0.0  # over all steps

        start, labels = clock(setup.device), self.data.labels
        self.selector = make_selector(
            Context(
                labels=labels,
                classes=setup.task.classes,
                batch_size=setup.recipe.batch_size,
                steps=self.steps,
                seed=seed,
                score=self._score,
                lengths=self._lengths if setup.task.tokens else None,
                bank=None if setup.learner.reads == "own" else self._bank,
                dev_accuracy=self._dev_accuracy if dev else None,
                dev_loss=self._dev_loss if dev else None,
                reference_losses=self._reference_losses,
                keep_ledger=keep_ledger,
            )
        )
        self.seconds = clock(setup.device) - start

    def _wrapped(self) -> Callable[[Tensor], Tensor]:
        network: Any = self.model
        size, count = self.setup.recipe.batch_size, self.ranks.count
        if count > 1:
            if size % count or size < 2 * count:
                raise NdfError(
                    f"{count} ranks share each batch, so --batch-size must be a multiple of {count}, "
                    f"from {2 * count}; it is {size}"
                )
            foreign = self.setup.learner.foreign  # ours use every parameter
            network = nn.parallel.DistributedDataParallel(network, find_unused_parameters=foreign)
        if self.setup.compile:
            graphs = self.setup.device.type == "cuda" and count == 1
            network = torch.compile(network, mode="reduce-overhead" if graphs else None, dynamic=False)
        return network

    @property
    def trained(self) -> int:
        return self.step * self.setup.recipe.batch_size

    def stops(self, count: int) -> list[int]:
        """Up to `count` evenly spaced steps, the last of which ends the run."""
        return sorted({-(-self.steps * part // count) for part in range(1, count + 1)})

    def run_to(self, stop: int, tick: Callable[[int], None] | None = None) -> None:
        device, width = self.setup.device, 1 if self.setup.learner.one_thread else torch.get_num_threads()
        while self.step < stop:
            count, start = min(STEPS_BETWEEN_CHECKS, stop - self.step), clock(device)
            with (
                seeds.borrowed(seeds.derive(self.seed, "dropout", self.step, self.ranks.rank), device),
                threads(width),
            ):
                loss = torch.stack([self._train_step() for _ in range(count)]).mean()
            self.account(
                self.ranks.gather(loss[None], self.ranks.count).mean().item(), count, clock(device) - start
            )
            if self.suspicion:
                self.suspicion.settle()
            self.ranks.copy_first(self.model.buffers())  # the ones that a checkpoint holds
            if tick:
                tick(self.step)

    def account(self, loss: float, steps: int, seconds: float) -> None:
        self.seconds += seconds
        self.loss_sum += loss * steps
        classes = self.setup.task.classes
        if not abs(loss) < (
            math.inf if self.setup.learner.gives_losses else DIVERGED_LOSS * math.log(classes)
        ):
            raise self._diverged(f"the loss reached {loss:.3g}")

    def _train_step(self) -> Tensor:
        recipe, ranks = self.setup.recipe, self.ranks
        indices, weights = self.selector.batch(self.step)
        inputs, labels = self.data.inputs.index_select(0, indices), self.data.labels.index_select(0, indices)
        if recipe.shift or recipe.flip:
            inputs = augment(inputs, recipe.shift, recipe.flip, self.random)
        with torch.autocast(self.setup.device.type, torch.bfloat16, enabled=self.bfloat16):
            outputs = self.network(ranks.share(inputs)).float()
        if outputs.ndim == 2 and weights is None:
            loss = cross_entropy(outputs, ranks.share(labels))
        else:
            losses = self.selector.context.losses(ranks.share(indices), outputs)
            loss = (losses if weights is None else losses * ranks.share(weights)).mean()
        loss.backward()
        self.descend(self.optimizer)
        outputs = outputs.detach().clone() if self.setup.compile else outputs.detach()  # graphs reuse theirs
        self.finish_step(indices, ranks.gather(outputs, len(indices)))
        return loss.detach()

    def descend(self, optimizer: torch.optim.Optimizer) -> None:
        rate = self.setup.recipe.rate(self.step, self.steps, self.epoch)
        for group, scale in zip(optimizer.param_groups, self.scales, strict=True):
            group["lr"] = rate * scale
        optimizer.step()
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    def finish_step(self, indices: Tensor, outputs: Tensor) -> None:
        self.selector.observe(self.step, indices, outputs)
        if self.suspicion:
            self.suspicion.observe(self.step, indices, outputs)
        self.step += 1

    def logits(self, inputs: Tensor) -> Tensor:
        share = self.ranks.share(inputs).to(self.setup.device)
        return self.ranks.gather(logits_of(self.model, share, self.bfloat16), len(inputs))

    def finite_logits(self, split: Split) -> Tensor:
        logits = self.logits(split.inputs)
        if not logits.isfinite().all():
            raise self._diverged("the outputs were not finite")
        return logits.to(split.labels.device)

    def accuracy(self, split: Split, balanced: bool = False) -> float:
        """Or the learner's own metric, if it has one."""
        metric = self.setup.learner.metric
        if metric is None:
            return accuracy_of(self.finite_logits(split).argmax(1), split.labels, balanced)
        if not math.isfinite(value := metric(self.model, split.inputs)):
            raise self._diverged("the metric was not finite")
        return value

    def close(self) -> None:
        """Free the data and the model now. The selector's calls back to us are a cycle, which would wait."""
        vars(self).clear()

    def _diverged(self, sign: str) -> Diverged:
        return Diverged(
            f"training diverged: {sign} by step {self.step:,} of {self.steps:,}; "
            f"try an --lr below {self.setup.recipe.lr:g}"
        )

    def _score(self, indices: Tensor) -> Tensor:
        self.scored += len(indices)
        return self.logits(self.data.inputs.index_select(0, indices))

    def _bank(self, detailed: bool) -> Tensor:
        return feature_bank(self.data.inputs, self.setup.task, self.seed, detailed)

    def _lengths(self, indices: Tensor) -> Tensor:
        return (self.data.inputs[indices] != PAD).float().mean(1)

    def _dev_accuracy(self) -> float:
        assert self.dev
        self.scored += len(self.dev)
        return accuracy_of(self.logits(self.dev.inputs).argmax(1), self.dev.labels.to(self.setup.device))

    def _dev_loss(self) -> float:
        assert self.dev
        self.scored += len(self.dev)
        return cross_entropy(self.logits(self.dev.inputs), self.dev.labels.to(self.setup.device)).item()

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
        self.ranks.copy_first([losses])
        return losses
