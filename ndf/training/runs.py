"""A whole run of the full learner, with its accuracy along the way."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ndf.data.dataset import Data, Split
from ndf.data.splits import TEST_SHARE, stratified
from ndf.errors import Diverged
from ndf.labels import suspects
from ndf.learners.learner import even_stops
from ndf.ranks import ALONE, Ranks
from ndf.selectors.methods import Method
from ndf.stateful import Stateful
from ndf.training.calibration import fit_temperature
from ndf.training.loop import Training
from ndf.training.scoring import accuracy_of, log_loss_of
from ndf.training.setup import Setup

CURVE_SAMPLE = 2000  # The points before the last read only this many test examples.
CURVE_POINTS = 10
# A pretrained learner's runs are short, so its sample is a share of the examples that it trains on.
CURVE_SHARE, LEAST_CURVE_SAMPLE = 0.03, 200
EXTREMES = 12  # This many of the most kept and most dropped examples are listed.
HELD_SHARE = 0.02  # A long run holds out this share of its rows for calibration, within the limits below.
FEWEST_HELD, MOST_HELD = 50, 1000

Point = dict[str, Any]


class Run(Stateful):
    constants = ("rows", "predictions", "held_rows", "held", "held_logits", "rehearse")

    def __init__(
        self,
        setup: Setup,
        train: Split,
        method: Method,
        seed: int,
        epoch: int | None = None,
        find_suspects: bool = False,
        ranks: Ranks = ALONE,
        held_out: Tensor | None = None,
    ) -> None:
        """The rows that `held_out` marks are not trained on. They give the temperature at the last point."""
        self.screen, dev = method.screen, None
        if self.screen and self.screen.labels is not None:
            train = replace(train, labels=self.screen.labels.to(train.labels.device))
        self.rows = self.screen.keep.nonzero()[:, 0] if self.screen else torch.arange(len(train))
        marked = torch.zeros_like(self.rows, dtype=torch.bool) if held_out is None else held_out[self.rows]
        self.held_rows, self.rows = self.rows[marked], self.rows[~marked]
        self.held, self.temperature = train.take(self.held_rows), 1.0
        self.held_logits = torch.empty(0)
        self.rehearse: Callable[[], float] | None = None
        # What a selector reads must come from training data.
        if count := method.needs.dev_size(len(self.rows)):
            held, rest = stratified(train.labels.cpu()[self.rows], count, seed)
            dev, self.rows = train.take(self.rows[held]), self.rows[rest]
        self.training = Training(
            setup,
            train.take(self.rows) if len(self.rows) < len(train) else train,
            method,
            seed=seed,
            epoch=epoch or len(train),
            dev=dev,
            keep_statistics=True,
            find_suspects=find_suspects,
            ranks=ranks,
        )
        if self.screen:
            self.training.seconds += self.screen.seconds
            self.training.probe.scored += len(train)
        self.points: list[Point] = []
        self.predictions = torch.empty(0)  # These are from the last point.

    @classmethod
    def calibrated(cls, setup: Setup, data: Data, method: Method, seed: int, **more: Any) -> "Run":
        """Make a run that ends with a temperature, fitted on training rows that the model has not seen.

        A long run holds a few rows out. A quick one trains on them all, and takes the temperature of a
        rehearsal: the same run without a fifth of the rows. The paper's recipes are left as they are.
        """
        if setup.style != "tuned":
            return cls(setup, data.train, method, seed, **more)
        size = len(data.train)
        if size >= setup.learner.rehearsed_below:
            held = data.fold(min(max(HELD_SHARE, FEWEST_HELD / size), MOST_HELD / size))
            return cls(setup, data.train, method, seed, held_out=held, **more)
        run = cls(setup, data.train, method, seed, **more)
        run.rehearse = partial(_rehearsed_temperature, setup, data, method, seed)
        return run

    def calibrate(self) -> None:
        if self.rehearse:
            self.temperature = self.training.ranks.ask_first(self.rehearse)
        elif len(self.held):
            self.held_logits = self.training.logits(self.held).cpu()
            self.temperature = fit_temperature(self.held_logits, self.held.labels)

    def curve(
        self,
        test: Split,
        points: int = CURVE_POINTS,
        target: float | None = None,
        tick: Callable[[int], None] | None = None,
    ) -> Iterator[Point]:
        """Train to the end, or until all of `test` first reaches `target`. The last point reads all of it."""
        training, count = self.training, CURVE_SAMPLE
        if training.setup.learner.native:
            budget = training.steps * training.setup.recipe.batch_size
            count = min(count, max(LEAST_CURVE_SAMPLE, round(CURVE_SHARE * budget)))
        sample = test.sample(count, seed=0)
        # A sample more than three standard errors short of the target saves reading the rest.
        near = math.inf if target is None else target - 3 * math.sqrt(target * (1 - target) / len(sample))
        for stop in even_stops(training.steps, points)[len(self.points) :]:
            training.run_to(stop, tick)
            if stop == training.steps:
                self.calibrate()
            for read in (test,) if stop == training.steps else (sample, test):
                logits = training.logits(read)
                self.predictions = logits.argmax(1)
                if (accuracy := accuracy_of(self.predictions, read.labels)) < near:
                    break
            self.points.append(
                {
                    "step": stop,
                    "examples_trained": training.trained,
                    "examples_scored": training.probe.scored,
                    "train_seconds": training.seconds,
                    "train_loss": training.loss_sum
                    / (stop - (self.points[-1]["step"] if self.points else 0)),
                    "test_accuracy": accuracy,
                    "test_log_loss": log_loss_of(logits / self.temperature, read.labels),
                    "test_examples": len(read),
                }
            )
            training.loss_sum = 0.0
            yield self.points[-1]
            if target is not None and accuracy >= target:
                return

    def selection(self) -> dict[str, Any] | None:
        """Summarise what was kept and dropped, by row of the training split, if anything can be dropped."""
        training, statistics = self.training, self.training.driver.selector.statistics
        if statistics is None:
            return None
        return renumber(
            statistics.summary(training.data.labels, training.setup.task.classes, EXTREMES), self.rows
        )

    def suspects(self, size: int) -> suspects.Suspects:
        assert self.training.driver.table is not None
        found = suspects.find_suspects(self.training.driver.table, self.rows, size, self.screen)
        if len(self.held):  # The finished model judges the rows that were held out.
            chances, labels = self.held_logits.softmax(1), self.held.labels.cpu()[:, None]
            other, runners_up = chances.scatter(1, labels, -1.0).max(1)
            found.scores[self.held_rows] = (1 + other - chances.gather(1, labels)[:, 0]) / 2
            found.runners_up[self.held_rows] = runners_up.to(found.runners_up.dtype)
        return found


def _rehearsed_temperature(setup: Setup, data: Data, method: Method, seed: int) -> float:
    held = data.fold(TEST_SHARE)
    if not held.any():
        return 1.0
    rest = int((~held).sum())
    run = Run(replace(setup, compile=False), data.train, method, seed, epoch=rest, held_out=held)
    with suppress(Diverged):
        run.training.run_to(run.training.steps)
        run.calibrate()
    return run.temperature


def renumber(selection: dict[str, Any], rows: Tensor) -> dict[str, Any]:
    """Turn places in a subset into the `rows` that the subset was taken from."""
    for example in selection["most_kept"] + selection["most_dropped"]:
        example["row"] = int(rows[example["row"]])
    return selection


def drop_rates(selection: dict[str, Any] | None) -> tuple[float, ...]:
    """Give a run's drop rate in each pass, for RandDrop to copy."""
    return (
        tuple(1 - kept / offered for offered, kept in selection["by_pass"] if offered)
        if selection
        else (0.0,)
    )
