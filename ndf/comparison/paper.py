"""The paper's protocol counts the examples trained until test accuracy first reaches a target."""

from collections.abc import Sequence
from typing import Any

from ndf.comparison.arms import Arm, finite, log_loss_figures, run_arms, run_methods
from ndf.comparison.runner import Runner
from ndf.selectors.methods import UNIFORM, Method
from ndf.stats import mean_and_margin

TARGETS = {"mnist": 0.96, "cifar10": 0.8, "imdb": 0.8}


def run_paper(
    runner: Runner, methods: Sequence[Method], epochs: float, lr: float, seeds: Sequence[int], target: float
) -> dict[str, Any]:
    """The runner must stop each run when it reaches `target`."""
    arms = run_methods([UNIFORM, *methods], lambda group: run_arms(runner, group, epochs, [lr], seeds))
    rows = [standing(arm, arms[0], target) for arm in arms]
    if rows[0]["reached"] == len(seeds):
        rows[0]["verdict"] = "control"
    return {"target": target, "rows": rows}


def standing(arm: Arm, control: Arm, target: float) -> dict[str, Any]:
    def reached(each: Arm) -> int:
        return sum(accuracy >= target for accuracy in each.final("test_accuracy"))

    row = arm.row() | {"reached": reached(arm)}
    if reached(arm) < len(arm.runs):
        return row | {"verdict": "diverged" if arm.diverged else "missed the target"}
    row |= {name: arm.mean(name) for name in ("examples_trained", "examples_scored", "train_seconds")}
    row["examples_margin"] = finite(mean_and_margin(arm.final("examples_trained"))[1])
    if reached(control) < len(control.runs):
        return row | {"verdict": "reached the target, which uniform missed"}
    gap, margin = arm.gap(control, "examples_trained")
    direction = "fewer examples" if gap < 0 else "more examples"
    return row | {
        **log_loss_figures(arm, control),
        "share_of_examples": row["examples_trained"] / control.mean("examples_trained"),
        "share_of_time": row["train_seconds"] / control.mean("train_seconds"),
        "verdict": direction if abs(gap) > margin else "no measurable gain",
    }
