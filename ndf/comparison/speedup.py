"""Works out what uniform would have to spend to match a method's accuracy, and gives the verdict."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

from ndf.comparison.arms import Arm, finite, log_loss_figures, most_accurate
from ndf.stats import mean_and_margin

Curve = Sequence[tuple[float, float]]  # It lists the control's cost and final accuracy, cheapest first.
ROUNDING = 1e-9
GAINS = ("faster", "more accurate")


def cost_to_reach(curve: Curve, accuracy: float) -> tuple[float, float]:
    """Return a lower and an upper bound on what the control spends to first reach `accuracy`.

    Between two budgets the bounds are equal. They are interpolated in log cost, because accuracy flattens
    as cost grows and a straight line would flatter the method. Outside the curve only one bound is known.
    """
    if accuracy < curve[0][1] - ROUNDING:
        return 0.0, curve[0][0]
    if accuracy <= curve[0][1] + ROUNDING:
        return curve[0][0], curve[0][0]
    for (cheap, below), (dear, above) in pairwise(curve):
        if accuracy <= above + ROUNDING:
            cost = cheap * (dear / cheap) ** min(1, (accuracy - below) / (above - below))
            return cost, cost
    return max(curve, key=lambda point: point[1])[0], math.inf


@dataclass(frozen=True)
class SpeedUp:
    """The control's cost divided by the method's. `low` and `high` are the ends of its 95% interval."""

    value: float | None
    low: float
    high: float
    above: float | None  # If the control never gets there, this is the ratio at its best budget.
    below: float | None  # If its shortest run is already there, this is the ratio at that budget.


def speed_up(curve: Curve, accuracy: float, margin: float, cost: float, cost_factor: float = 1.0) -> SpeedUp:
    """`margin` is the uncertainty in the accuracy, and `cost_factor` is that in the ratio of costs."""
    least, most = cost_to_reach(curve, accuracy)
    return SpeedUp(
        value=least / cost if least == most else None,
        low=cost_to_reach(curve, accuracy - margin)[0] / cost / cost_factor,
        high=cost_to_reach(curve, accuracy + margin)[1] / cost * cost_factor,
        above=least / cost if most == math.inf else None,
        below=most / cost if least == 0 else None,
    )


def timing_factor(arm: Arm, same: Arm, controls: Sequence[Arm]) -> float:
    """Return the factor by which a ratio of times may be off, between seeds or as the machine drifts."""
    pairs = zip(arm.final("train_seconds"), same.final("train_seconds"), strict=True)
    _, margin = mean_and_margin([math.log(ours / theirs) for ours, theirs in pairs])
    # On a steady machine, the control's time per example would be the same at every budget.
    pace = [control.mean("train_seconds") / control.mean("examples_trained") for control in controls]
    return max(math.exp(min(margin, 100)), max(pace) / min(pace))


def summary(arm: Arm) -> dict[str, Any]:
    return arm.row() | {
        "accuracy": arm.accuracy,
        "accuracy_margin": finite(mean_and_margin(arm.final("test_accuracy"))[1]),
        "accuracies": arm.final("test_accuracy"),
        **({"log_loss": arm.mean("test_log_loss")} if arm.has_log_loss else {}),
        **{name: arm.mean(name) for name in ("train_seconds", "examples_trained", "examples_scored")},
    }


def standing(arm: Arm, controls: Sequence[Arm]) -> dict[str, Any]:
    """Return an arm's row of results. One of the controls must have the same budget as the arm."""
    if arm.diverged:
        return arm.row() | {"verdict": "diverged"}
    same = next(control for control in controls if control.epochs == arm.epochs)
    gap, margin = arm.gap(same, "test_accuracy")
    gap_to_best, margin_to_best = arm.gap(most_accurate(controls), "test_accuracy")

    def speed_up_in(cost: str, factor: float = 1.0) -> SpeedUp:
        curve = [(control.mean(cost), control.accuracy) for control in controls]
        return speed_up(curve, arm.accuracy, margin, arm.mean(cost), factor)

    clock = speed_up_in("train_seconds", timing_factor(arm, same, controls))
    examples = speed_up_in("examples_trained")
    if gap_to_best > margin_to_best and clock.above is not None:
        verdict = "more accurate"
    elif clock.low > 1 and examples.low > 1:
        verdict = "faster"
    else:
        verdict = "slower" if clock.high < 1 - ROUNDING else "no measurable gain"
    row = summary(arm) | log_loss_figures(arm, same)
    spent = row["stage_one_seconds"] if verdict in GAINS else None
    saved_per_run = row["train_seconds"] * ((clock.value or clock.above or 0) - 1)
    return row | {
        "control_lr": same.lr,
        "gap": gap,
        "gap_margin": finite(margin),
        "gap_to_best_control": gap_to_best,
        "speedup_clock": {name: finite(value) for name, value in asdict(clock).items()},
        "speedup_examples": {name: finite(value) for name, value in asdict(examples).items()},
        "reuses_to_repay": math.ceil(spent / saved_per_run) if spent and saved_per_run > 0 else None,
        "verdict": verdict,
    }
