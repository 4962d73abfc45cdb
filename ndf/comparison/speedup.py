"""The strict protocol's arithmetic: what would the control have to spend to be as accurate?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from ndf.stats import mean_and_margin

Curve = Sequence[tuple[float, float]]  # the control's (cost, final accuracy) at each budget, cheapest first
ROUNDING = 1e-9


def cost_to_reach(curve: Curve, accuracy: float) -> tuple[float, float]:
    """The least and the most that the control needs to first reach `accuracy`.

    Between two budgets they are equal, and interpolated in log cost: accuracy flattens as cost grows, so
    a straight line in plain cost would flatter whoever is compared with the control. Outside the budgets
    that were run, only one bound is known; past the control's best budget, longer runs earn no credit.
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
    value: float | None  # None when the accuracy is outside the control's range
    low: float  # the 95% interval
    high: float
    above: float | None = None  # without a value: the control never gets there, and is best at this multiple
    below: float | None = None  # or it is already there at its cheapest budget, which is this multiple


def speed_up(curve: Curve, accuracy: float, margin: float, cost: float, cost_factor: float = 1.0) -> SpeedUp:
    """`margin` is the uncertainty in the accuracy, and `cost_factor` that in the ratio of costs."""
    least, most = cost_to_reach(curve, accuracy)
    return SpeedUp(
        value=least / cost if least == most else None,
        low=cost_to_reach(curve, accuracy - margin)[0] / cost / cost_factor,
        high=cost_to_reach(curve, accuracy + margin)[1] / cost * cost_factor,
        above=least / cost if most == math.inf else None,
        below=most / cost if least == 0 else None,
    )


def paired_gap(ours: Sequence[float], control: Sequence[float]) -> tuple[float, float]:
    """The mean difference over paired seeds, and its margin."""
    return mean_and_margin([a - b for a, b in zip(ours, control, strict=True)])


def timing_factor(ours: Sequence[float], control: Sequence[float], pace: Sequence[float]) -> float:
    """How far, as a factor, a ratio of times may be off: between seeds, or through the machine's drift.

    `pace` is the control's time for one example at each budget, which a steady machine would keep equal.
    """
    margin = paired_gap([math.log(t) for t in ours], [math.log(t) for t in control])[1]
    return max(math.exp(min(margin, 100)), max(pace) / min(pace))


def reuses_to_repay(stage_one_seconds: float, seconds: Sequence[float], clock: SpeedUp) -> int | None:
    """How many runs save what stage one cost. None if a run saves nothing."""
    saved = fmean(seconds) * ((clock.value or clock.above or 0) - 1)
    return math.ceil(stage_one_seconds / saved) if saved > 0 else None


def verdict(clock: SpeedUp, examples: SpeedUp, gap_to_best: tuple[float, float]) -> str:
    """`gap_to_best` is the paired gap, with its margin, to the control's most accurate budget."""
    if gap_to_best[0] > gap_to_best[1] and clock.above is not None:
        return "more accurate"
    if clock.low > 1 and examples.low > 1:
        return "faster"
    return "slower" if clock.high < 1 - ROUNDING else "no measurable gain"
