"""The training loop for real learners. It serves stage two, every baseline, and stage one's final trial."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ndf import seeds
from ndf.data.augment import draw_moves, moved
from ndf.data.dataset import Split
from ndf.devices import clock, threads
from ndf.errors import Diverged, NdfError
from ndf.policy.outcome import NO_LABEL, Outcome
from ndf.ranks import ALONE, Ranks
from ndf.selectors.driver import Driver
from ndf.selectors.methods import UNIFORM, Method
from ndf.selectors.protocol import Context
from ndf.stateful import Stateful
from ndf.training.probe import LearnerProbe
from ndf.training.scoring import accuracy_of
from ndf.training.setup import Setup
from ndf.training.sources import Source, TensorSource, as_source

STEPS_BETWEEN_CHECKS = 64  # A check reads the loss back from the device, so that a step never has to.
DIVERGED_LOSS = 100  # A loss this many times that of guessing ends the run.


class Training(Stateful):
    """One learner in training. `seconds` counts its steps and selection, but not the caller's tests."""

    constants = ("setup", "seed", "epoch", "data", "ranks", "network", "scales")

    def __init__(
        self,
        setup: Setup,
        train: Split | Source,
        method: Method,
        *,
        seed: int,
        steps: int | None = None,
        epoch: int | None = None,
        dev: Split | Source | None = None,
        find_suspects: bool = False,
        ranks: Ranks = ALONE,
        **context: Any,
    ) -> None:
        """`epoch` is the number of examples that the budget counts as one. `context` goes to the selector."""
        self.setup, self.seed, self.ranks = setup, seed, ranks
        self.data = data = self._source(train)
        self.epoch = epoch or len(train)
        self.steps = steps or setup.recipe.steps(self.epoch)
        self.model = setup.build_model(seed)
        self.network = self._wrapped()
        self.optimizer = setup.make_optimizer(self.model)
        self.scales = [group["lr"] / setup.recipe.lr for group in self.optimizer.param_groups]
        self.random = seeds.generator(seed, "augment", setup.device)
        self.step, self.loss_sum = 0, 0.0

        start, held_out = clock(setup.device), None if dev is None else self._source(dev)
        reference = partial(_reference_losses, setup, data, seed)
        self.probe = LearnerProbe(setup, self.model, data, held_out, seed, ranks, reference)
        known = Context(
            labels=data.labels if data.has_logits else torch.full_like(data.labels, NO_LABEL),
            labelled=data.has_logits,
            classes=setup.task.classes,
            batch_size=setup.recipe.batch_size,
            steps=self.steps,
            seed=seed,
            probe=self.probe,
            lengths=data.lengths(torch.arange(len(data), device=data.labels.device))
            if setup.grouped
            else None,
            **context,
        )
        self.driver = Driver(method, replace(method.needs, doubts=find_suspects), known, ranks=ranks)
        self.seconds = clock(setup.device) - start

    def _source(self, examples: Split | Source) -> Source:
        source = as_source(examples)
        # A pretrained learner's cheaper relative reads the plain encoding.
        if isinstance(source, TensorSource) and not self.setup.learner.native:
            source = TensorSource(replace(source.data, native=None))
        return source.to(self.setup.device)

    def _wrapped(self) -> Callable[..., Tensor]:
        network: Any = self.model
        size, count = self.setup.recipe.batch_size, self.ranks.count
        if count > 1:
            if size % count or size < 2 * count:
                raise NdfError(
                    f"{count} ranks share each batch, so --batch-size must be a multiple of {count}, "
                    f"from {2 * count}; it is {size}"
                )
            foreign = self.setup.learner.foreign  # Our own learners use every parameter.
            network = nn.parallel.DistributedDataParallel(network, find_unused_parameters=foreign)
        if self.setup.compile:
            graphs = self.setup.device.type == "cuda" and count == 1
            network = torch.compile(network, mode="reduce-overhead" if graphs else None, dynamic=False)
        return network

    @property
    def trained(self) -> int:
        return self.step * self.setup.recipe.batch_size

    def run_to(self, stop: int, tick: Callable[[int], None] | None = None) -> None:
        device, width = self.setup.device, 1 if self.setup.learner.one_thread else torch.get_num_threads()
        while self.step < stop:
            count, start = min(STEPS_BETWEEN_CHECKS, stop - self.step), clock(device)
            with (
                seeds.borrowed(seeds.derive(self.seed, "dropout", self.step, self.ranks.rank), device),
                threads(width),
            ):
                losses = torch.stack([self._train_step() for _ in range(count)])
                if self.step == self.steps:
                    self.driver.flush()
            loss = self.ranks.gather(losses.mean()[None], self.ranks.count).mean().item()
            self.seconds += clock(device) - start
            self.loss_sum += loss * count
            limit = DIVERGED_LOSS * math.log(self.setup.task.classes) if self.data.has_logits else math.inf
            if not abs(loss) < limit:
                raise self._diverged(f"the loss reached {loss:.3g}")
            self.ranks.copy_first(self.model.buffers())  # A checkpoint holds the first rank's buffers.
            if tick:
                tick(self.step)

    def _train_step(self) -> Tensor:
        recipe = self.setup.recipe
        indices, weights = self.driver.batch(self.step)
        with self.setup.autocast():
            outputs, labels = self.data.forward(
                self.network, indices, self._augment if recipe.augments else None
            )
        outputs = outputs.float()
        if labels is not None and weights is None:
            loss = cross_entropy(outputs, labels)
        else:
            losses = outputs if labels is None else cross_entropy(outputs, labels, reduction="none")
            loss = (
                losses if weights is None else losses * weights.to(losses.device, non_blocking=True)
            ).mean()
        loss.backward()

        rate = recipe.rate(self.step, self.steps, self.epoch)
        for group, scale in zip(self.optimizer.param_groups, self.scales, strict=True):
            group["lr"] = rate * scale
        self.optimizer.step()
        for group in self.optimizer.param_groups:  # This is zero_grad, without its overhead.
            for parameter in group["params"]:
                parameter.grad = None

        if labels is None:
            self.driver.observe(Outcome.of_losses(outputs.detach()))
        else:  # A CUDA graph writes its next outputs to the same memory, so they are copied.
            self.driver.observe_logits(outputs.detach().clone() if self.setup.compile else outputs.detach())
        self.step += 1
        return loss.detach()

    def _augment(self, images: Tensor) -> Tensor:
        """Draw the moves for the whole batch, so that the ranks together do what one process would."""
        recipe = self.setup.recipe
        moves = draw_moves(recipe.batch_size, recipe.shift, recipe.flip, self.random)
        return moved(images, self.ranks.share(moves.transpose(0, 1)).transpose(0, 1))

    def logits(self, examples: Split | Source) -> Tensor:
        logits = self.probe.outputs(self._source(examples))
        if not logits.isfinite().all():
            raise self._diverged("the outputs were not finite")
        return logits.to(examples.labels.device)

    def accuracy(self, examples: Split | Source, balanced: bool = False) -> float:
        """Return the accuracy, or the source's own metric if it has one."""
        value = as_source(examples).metric(self.model)
        if value is None:
            return accuracy_of(self.logits(examples).argmax(1), examples.labels, balanced)
        if not math.isfinite(value):
            raise self._diverged("the metric was not finite")
        return value

    def _diverged(self, sign: str) -> Diverged:
        return Diverged(
            f"training diverged: {sign} by step {self.step:,} of {self.steps:,}; "
            f"try an --lr below {self.setup.recipe.lr:g}"
        )


def _reference_losses(setup: Setup, data: Source, seed: int) -> Tensor:
    """A small learner trains on each half and scores the other, so the real one keeps all its data."""
    order = torch.randperm(len(data), generator=seeds.generator(seed, "halves"))
    halves = order.to(setup.device).tensor_split(2)
    small, losses = setup.reference(len(halves[0])), torch.empty_like(data.labels, dtype=torch.float32)
    for seen, unseen in (halves, halves[::-1]):
        reference = Training(small, data.take(seen), UNIFORM, seed=seeds.derive(seed, "reference"))
        reference.run_to(reference.steps)
        losses[unseen] = cross_entropy(
            reference.logits(data.take(unseen)), data.labels[unseen], reduction="none"
        )
    return losses
