"""The last step of stage one: do the search's candidates really beat keeping everything?"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from ndf import seeds
from ndf.search.arena import Arena
from ndf.search.episodes import Episode, Trial
from ndf.search.rewards import REWARDS
from ndf.selection.policy import Policy
from ndf.stats import mean_and_margin

CONFIDENCE = 0.9  # two-sided: 95% for each of two candidates, so at least 90% for the better one


def _gain(episode: Episode, control: Episode) -> float:
    return (
        -abs(control.value) if episode.diverged else episode.value - control.value
    )  # a metric may be negative


def try_candidates(
    arena: Arena, candidates: Sequence[Policy], pairs: int, seed: int
) -> tuple[Policy | None, dict[str, Any]]:
    """The candidate that beat keep-everything on seeds that the search never saw, if any, and the figures."""
    trial_seeds = [seeds.derive(seed, "trial", pair) for pair in range(pairs)]
    played = arena.play([Trial(policy, each) for policy in (None, *candidates) for each in trial_seeds])
    control, *arms = (played[start : start + pairs] for start in range(0, len(played), pairs))
    # A control that diverged says nothing about which data to keep.
    usable = [pair for pair in range(pairs) if not control[pair].diverged] or [0]
    gains = [mean_and_margin([_gain(arm[i], control[i]) for i in usable], CONFIDENCE) for arm in arms]
    best = max(range(len(arms)), key=lambda arm: gains[arm][0] - gains[arm][1])
    (gain, margin), rules = gains[best], arena.rules
    figures = {
        "beats_uniform": gain > margin,
        "learner": rules.setup.learner.name,
        "measure": "metric"
        if rules.setup.learner.metric
        else "balanced " * REWARDS[rules.reward].balanced + "accuracy",
        "pairs": len(usable),
        "return_gain": gain,
        "return_margin": margin if len(usable) > 1 else None,
        "dev_accuracy": fmean(arms[best][i].accuracies[-1] for i in usable),
        "uniform_dev_accuracy": fmean(control[i].accuracies[-1] for i in usable),
        "curves": {
            name: [arm[i].curve for i in usable if not arm[i].diverged]
            for name, arm in (("uniform", control), ("best candidate", arms[best]))
        },
    }
    return (candidates[best] if gain > margin else None), figures


def finding(trial: dict[str, Any]) -> str:
    form = ".4g" if trial["measure"] == "metric" else ".2%"
    scores = (
        f"dev {trial['measure']} {trial['dev_accuracy']:{form}} against {trial['uniform_dev_accuracy']:{form}}, "
        f"with {trial['learner']} on {trial['pairs']} new paired seeds"
    )
    if trial["beats_uniform"]:
        return f"The policy beat keep-everything: {scores}."
    return f"Nothing clearly beat keep-everything, so the policy keeps everything. Best candidate: {scores}."
