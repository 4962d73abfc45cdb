"""Chooses a learning rate on held-out training data."""

from collections.abc import Callable
from functools import partial

from ndf.comparison.arms import Arm, most_accurate, run_arms
from ndf.comparison.runner import Runner
from ndf.selectors.methods import Method

ALL_RATES = (1, 1 / 2, 2, 1 / 4, 4, 1 / 8, 8, 1 / 16, 16)  # These multiply the recipe's rate.
EXTRA_REPEATS = (2, 4)


def first_rates(recipe_lr: float) -> list[float]:
    return [recipe_lr, recipe_lr / 2, recipe_lr * 2]


def tuning_seeds(repeats: int) -> range:
    return range(-1, -1 - repeats, -1)


def search_rates(arms_at: Callable[..., list[Arm]], recipe_lr: float, rates: set[float]) -> list[Arm]:
    """Try `rates`, then keep trying half and twice the best rate until neither of them is better."""
    allowed = [recipe_lr * factor for factor in ALL_RATES]
    arms = arms_at([lr for lr in allowed if lr in rates])
    best = most_accurate(arms).lr
    untried = {best / 2, best * 2}.intersection(allowed) - rates
    return search_rates(arms_at, recipe_lr, rates | untried) if untried else arms


def tune(runner: Runner, method: Method, epochs: float, recipe_lr: float, repeats: int) -> list[Arm]:
    """Return the held-out arms in order of preference. The recipe's rate leads unless it clearly loses."""
    arms_at = partial(run_arms, runner, [method], epochs)
    arms = search_rates(partial(arms_at, seeds=tuning_seeds(repeats)), recipe_lr, {recipe_lr})
    recipe = arms[0]
    ranked = sorted(arms, key=lambda arm: -arm.accuracy)
    if ranked[0] is recipe:
        return ranked
    for extra in EXTRA_REPEATS:
        best, usual = arms_at([ranked[0].lr, recipe_lr], tuning_seeds(repeats + extra))
        if best.accuracy <= usual.accuracy:
            break
        if usual.diverged:
            return ranked
        # The lower end of a 90% interval gives a one-sided test at the 5% level.
        gap, margin = best.gap(usual, "test_accuracy", confidence=0.9)
        if gap > margin:
            return ranked
        if gap < margin / 2:  # A lead this uncertain is not worth more runs.
            break
    return [recipe, *(arm for arm in ranked if arm is not recipe)]
