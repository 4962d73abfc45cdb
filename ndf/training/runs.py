"""A whole run of the full learner, with its accuracy along the way."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from ndf.data.dataset import Split
from ndf.selection.methods import Method
from ndf.training.loop import Training
from ndf.training.setup import Setup

DEV_FOR_FEATURES = 500
CURVE_SAMPLE = 2000  # test examples read at the points before the last
CURVE_POINTS = 10
EXTREMES = 12  # most kept and most dropped examples to list

Point = dict[str, Any]


class Run:
    def __init__(
        self, setup: Setup, train: Split, method: Method, seed: int, steps: int | None = None
    ) -> None:
        steps = steps or setup.steps(len(train))
        dev, self.rows = None, None
        if method.needs_dev:  # the policy reads dev accuracy, which must come from training data
            held, self.rows = train.cut(min(DEV_FOR_FEATURES, math.ceil(len(train) / 10)), seed)
            train, dev = train.take(self.rows), train.take(held)
        self.training = Training(setup, train, method, seed=seed, steps=steps, dev=dev, keep_ledger=True)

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
        for stop in training.stops(points):
            training.run_to(stop, tick)
            read = test if stop == training.steps else sample
            accuracy = training.accuracy(read)
            if accuracy >= near and read is not test:
                read, accuracy = test, training.accuracy(test)
            yield {
                "step": training.step,
                "examples_trained": training.trained,
                "examples_scored": training.scored,
                "train_seconds": training.seconds,
                "train_loss": training.loss,
                "test_accuracy": accuracy,
                "test_examples": len(read),
            }
            if target is not None and accuracy >= target:
                return

    def selection(self) -> dict[str, Any] | None:
        """What was kept and dropped, by the rows of the training split. None if nothing can be dropped."""
        training = self.training
        if training.selector.ledger is None:
            return None
        summary = training.selector.ledger.summary(
            training.data.labels, training.setup.task.classes, EXTREMES
        )
        return summary if self.rows is None else renumber(summary, self.rows)


def renumber(selection: dict[str, Any], rows: Tensor) -> dict[str, Any]:
    """From places in a subset to the `rows` that the subset was taken from."""
    for example in selection["most_kept"] + selection["most_dropped"]:
        example["row"] = int(rows[example["row"]])
    return selection


def drop_rates(selection: dict[str, Any] | None) -> tuple[float, ...]:
    """A run's drop rate in each pass, for RandDrop to copy."""
    return (
        tuple(1 - kept / offered for offered, kept in selection["by_pass"] if offered)
        if selection
        else (0.0,)
    )
