"""The paper's protocol: examples trained until test accuracy first reaches a target, at a fixed schedule."""

import math
from collections.abc import Sequence
from typing import Any

from ndf.comparison.protocol import Arm, Protocol
from ndf.comparison.runner import Job, Runner
from ndf.comparison.speedup import paired_gap
from ndf.selection.methods import Method
from ndf.stats import mean_and_margin

TARGETS = {"mnist": 0.96, "cifar10": 0.8, "imdb": 0.8}
CHECKS = 80  # over the longest that a run may take


class Paper(Protocol):
    more_runs = "A run stops early once it reaches the target."

    def __init__(
        self, runner: Runner, methods: Sequence[Method], seeds: Sequence[int], target: float
    ) -> None:
        super().__init__(runner, methods, seeds)
        self.target = target

    def _jobs(self, methods: Sequence[Method]) -> list[Job]:
        return [
            Job(method=method, setup=self.setup, seed=seed, points=CHECKS, target=self.target)
            for method in methods
            for seed in self.seeds
        ]

    def plan(self) -> list[Job]:
        return [job for job in self._jobs(self.methods) if not self.runner.kept(job)]

    def arms(self, methods: Sequence[Method]) -> list[Arm]:
        self.runner.run(self._jobs(methods), "Runs")
        recipe = self.setup.recipe
        return [Arm(m, recipe.epochs, recipe.lr, self.runner.run(self._jobs([m]), ""), []) for m in methods]

    def result(self) -> dict[str, Any]:
        arms = self.all_arms()
        rows = [standing(arm, arms[0], self.target) for arm in arms]
        if rows[0]["reached"] == len(self.seeds):
            rows[0]["verdict"] = "control"
        return {"target": self.target, "rows": rows}


def standing(arm: Arm, control: Arm, target: float) -> dict[str, Any]:
    def reached(each: Arm) -> int:
        return sum(accuracy >= target for accuracy in each.final("test_accuracy"))

    row = arm.row() | {"reached": reached(arm)}
    if reached(arm) < len(arm.runs):
        return row | {"verdict": "diverged" if arm.diverged else "missed the target"}
    margin = mean_and_margin(arm.final("examples_trained"))[1]
    row |= {name: arm.mean(name) for name in ("examples_trained", "examples_scored", "train_seconds")}
    row["examples_margin"] = margin if margin < math.inf else None
    if reached(control) < len(control.runs):
        return row | {"verdict": "reached the target, which uniform missed"}
    gap, margin = paired_gap(arm.final("examples_trained"), control.final("examples_trained"))
    return row | {
        "share_of_examples": row["examples_trained"] / control.mean("examples_trained"),
        "share_of_time": row["train_seconds"] / control.mean("train_seconds"),
        "verdict": "fewer examples"
        if gap < -margin
        else "more examples"
        if gap > margin
        else "no measurable gain",
    }
