"""A whole run of the full learner, with its accuracy along the way."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ndf.data.dataset import Split
from ndf.data.splits import stratified
from ndf.labels import suspects
from ndf.learners.learner import even_stops
from ndf.ranks import ALONE, Ranks
from ndf.selectors.methods import Method
from ndf.stateful import Stateful
from ndf.training.loop import Training
from ndf.training.scoring import accuracy_of, log_loss_of
from ndf.training.setup import Setup

CURVE_SAMPLE = 2000  # The points before the last read only this many test examples.
CURVE_POINTS = 10
EXTREMES = 12  # This many of the most kept and most dropped examples are listed.

Point = dict[str, Any]


class Run(Stateful):
    constants = ("rows", "predictions")

    def __init__(
        self,
        setup: Setup,
        train: Split,
        method: Method,
        seed: int,
        epoch: int | None = None,
        find_suspects: bool = False,
        ranks: Ranks = ALONE,
    ) -> None:
        self.screen, dev = method.screen, None
        if self.screen and self.screen.labels is not None:
            train = Split(train.inputs, self.screen.labels.to(train.labels.device))
        self.rows = self.screen.keep.nonzero()[:, 0] if self.screen else torch.arange(len(train))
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

    def curve(
        self,
        test: Split,
        points: int = CURVE_POINTS,
        target: float | None = None,
        tick: Callable[[int], None] | None = None,
    ) -> Iterator[Point]:
        """Train to the end, or until all of `test` first reaches `target`. The last point reads all of it."""
        training = self.training
        sample = test.sample(CURVE_SAMPLE, seed=0)
        # A sample more than three standard errors short of the target saves reading the rest.
        near = math.inf if target is None else target - 3 * math.sqrt(target * (1 - target) / len(sample))
        for stop in even_stops(training.steps, points)[len(self.points) :]:
            training.run_to(stop, tick)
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
                    "test_log_loss": log_loss_of(logits, read.labels),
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
        return suspects.find_suspects(self.training.driver.table, self.rows, size, self.screen)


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
