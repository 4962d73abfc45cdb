"""From an episode's dev accuracies, at evenly spaced checks, to rewards and discounted returns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise


def gain(accuracies: Sequence[float], target: float) -> list[float]:
    """The rise in dev accuracy since the last check. Undiscounted, these add up to the final accuracy."""
    return [after - before for before, after in pairwise([0.0, *accuracies])]


def accuracy(accuracies: Sequence[float], target: float) -> list[float]:
    """The slides' reward: dev accuracy at each check."""
    return list(accuracies)


def speed(accuracies: Sequence[float], target: float) -> list[float]:
    """The paper's reward: −log(i / T), paid at the first check that reaches the target.

    i is interpolated between checks. An episode that never gets there earns nothing.
    """
    rewards = [0.0] * len(accuracies)
    for check, (before, after) in enumerate(pairwise([0.0, *accuracies])):
        if after >= target > before:
            rewards[check] = -math.log((check + (target - before) / (after - before)) / len(accuracies))
            break
    return rewards


@dataclass(frozen=True)
class Reward:
    compute: Callable[[Sequence[float], float], list[float]]
    checks: int  # This is the default number of dev checks.
    needs_target: bool = False
    balanced: bool = False  # The accuracies are averaged over the classes.


REWARDS = {
    "gain": Reward(gain, 4),
    "balanced": Reward(gain, 4, balanced=True),
    "accuracy": Reward(accuracy, 8),
    "speed": Reward(speed, 16, needs_target=True),
}


def discounted_returns(rewards: Sequence[float], discount: float) -> list[float]:
    """v_t = r_t + γ r_{t+1} + … + γ^{T−t} r_T"""
    returns = [0.0]
    for reward in reversed(rewards):
        returns.append(reward + discount * returns[-1])
    return returns[:0:-1]
