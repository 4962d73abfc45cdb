"""The policy that a search starts from."""

from dataclasses import replace
from pathlib import Path

import torch

from ndf.errors import NdfError
from ndf.selection import features
from ndf.selection.methods import DEFAULT, Method, find_method
from ndf.selection.policy import Policy
from ndf.training.setup import Setup

BLANK = "blank"
COLD = ("reinforce", "q-learning")  # one has the paper's own network, and the other learns values


def find_start(spec: str | Path | Policy | None, real: Setup, algorithm: str) -> Method | None:
    if spec == BLANK or (spec is None and algorithm in COLD):
        return None
    method = find_method(spec or DEFAULT)
    if real.learner.gives_losses:
        method = method.without_logits
    if algorithm in COLD or not method.learned or method.learned.hidden or method.learned.classes:
        raise NdfError(
            f"--start {method.name} does not fit: it must be a linear policy that does not keep everything, "
            f"and {' and '.join(COLD)} take none"
        )
    return method


def first_policy(start: Policy | None, real: Setup, mode: str, signal: str) -> Policy:
    """`start`, or a blank policy. An ordering gains the history features, with zero weights."""
    names = features.SCALE_FREE if real.learner.gives_losses else features.PORTABLE
    policy = (start or Policy.blank(signal, names, real.task.classes)).converted(mode, signal)
    if mode == "filter" or "history" in policy.features or real.learner.reads == "own":  # it has no bank
        return policy
    zeros = torch.zeros(features.width(["history"], 0))
    weights = torch.cat([policy.weights[:-1], zeros, policy.weights[-1:]])
    return replace(policy, features=(*policy.features, "history"), weights=weights)
