"""Means with intervals, for the few seeds that training runs allow."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev


def mean_and_margin(values: Sequence[float], confidence: float = 0.95) -> tuple[float, float]:
    """The mean, and half the width of its two-sided Student interval (infinite for one value)."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return fmean(values), math.inf
    spread = stdev(values) / math.sqrt(len(values))
    return fmean(values), float(stdtrit(len(values) - 1, (1 + confidence) / 2)) * spread
