"""The policy that a search starts from."""

from dataclasses import replace
from pathlib import Path

import torch

from ndf.errors import NdfError
from ndf.selection import features
from ndf.selection.methods import Method, find_method
from ndf.selection.policy import Policy
from ndf.training.setup import Setup

BLANK, SHIPPED = "blank", "general"
COLD = ("reinforce", "q-learning")  # one has the paper's own network, and the other learns values


def find_start(
    spec: str | Path | Policy | None, real: Setup, mode: str, signal: str, algorithm: str
) -> Method | None:
    """By default the shipped policy, wherever it is of the kind that is wanted."""

    def fits(policy: Policy | None) -> bool:
        wanted = blank(real, mode, signal).features
        return bool(
            policy
            and (policy.mode, policy.signal, policy.hidden) == (mode, signal, ())
            and policy.features == wanted[: len(policy.features)]
            and algorithm not in COLD
        )

    if spec == BLANK:
        return None
    method = find_method(spec or SHIPPED)
    if fits(method.learned):
        return method
    if spec is None:
        return None
    raise NdfError(
        f"--start {method.name} does not fit: it needs this search's mode, signal and features, "
        f"and {' and '.join(COLD)} take none"
    )


def blank(real: Setup, mode: str, signal: str) -> Policy:
    names: tuple[str, ...] = features.SCALE_FREE if real.learner.gives_losses else features.PORTABLE
    if mode != "filter" and real.learner.reads != "own":  # a user's examples have no feature bank
        names += ("history",)
    return Policy.blank(signal, names, real.task.classes, mode=mode)


def first_policy(start: Policy | None, real: Setup, mode: str, signal: str) -> Policy:
    """`start`, with zero weights for the features that it lacks."""
    policy = blank(real, mode, signal)
    if start is None:
        return policy
    missing = policy.weights[len(start.weights) :]
    return replace(policy, weights=torch.cat([start.weights[:-1], missing, start.weights[-1:]]))
