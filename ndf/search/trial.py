"""The last step of stage one: do the search's candidates really beat what the user had without it?"""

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


def _gain(episode: Episode, other: Episode) -> float:
    # A user's metric may be negative, so a diverged episode's zero is not always a loss.
    if episode.diverged or other.diverged:
        return abs(episode.value) - abs(other.value)
    return episode.value - other.value


def try_candidates(
    arena: Arena,
    candidates: Sequence[Policy],
    pairs: int,
    seed: int,
    start: Policy | None = None,
    proven: bool = True,
) -> tuple[Policy | None, dict[str, Any]]:
    """What to save (None keeps everything), judged on seeds that the search never saw, and the figures.

    A candidate must clearly beat the incumbent. That is the policy that the search started from if it is
    clearly better than keep-everything or, being `proven` elsewhere, not clearly worse.
    """
    policies = [None, *candidates, *([start] if start else [])]
    trial_seeds = [seeds.derive(seed, "trial", pair) for pair in range(pairs)]
    played = arena.play([Trial(policy, each) for policy in policies for each in trial_seeds])
    arms = [played[first : first + pairs] for first in range(0, len(played), pairs)]
    # A control that diverged says nothing about which data to keep.
    usable = [pair for pair in range(pairs) if not arms[0][pair].diverged] or [0]

    def lead(arm: int, other: int) -> tuple[float, float]:
        return mean_and_margin([_gain(arms[arm][i], arms[other][i]) for i in usable], CONFIDENCE)

    def least_lead(arm: int, other: int) -> float:
        gain, margin = lead(arm, other)
        return gain - margin

    stands = start and (least_lead(0, -1) <= 0 if proven else least_lead(-1, 0) > 0)
    incumbent = len(arms) - 1 if stands else 0
    best = max(range(1, len(candidates) + 1), key=lambda arm: least_lead(arm, incumbent))
    saved = best if least_lead(best, incumbent) > 0 else incumbent
    shown, rules = saved or best, arena.rules
    gain, margin = lead(shown, 0)
    accuracy = "balanced accuracy" if REWARDS[rules.reward].balanced else "accuracy"
    figures = {
        "saved": "the search's" if saved == best else "the start" if saved else "keep-everything",
        "beats_uniform": bool(saved) and gain > margin,
        "learner": rules.setup.learner.name,
        "measure": "metric" if rules.setup.learner.metric else accuracy,
        "pairs": len(usable),
        "return_gain": gain,
        "return_margin": margin if len(usable) > 1 else None,
        "dev_accuracy": fmean(arms[shown][i].accuracies[-1] for i in usable),
        "uniform_dev_accuracy": fmean(arms[0][i].accuracies[-1] for i in usable),
        "curves": {
            name: [arm[i].curve for i in usable if not arm[i].diverged]
            for name, arm in (("uniform", arms[0]), ("best candidate", arms[shown]))
        },
    }
    return policies[saved], figures


def finding(trial: dict[str, Any], start: str | None) -> str:
    form = ".4g" if trial["measure"] == "metric" else ".2%"
    scores = (
        f"dev {trial['measure']} {trial['dev_accuracy']:{form}} "
        f"against {trial['uniform_dev_accuracy']:{form}}, "
        f"with {trial['learner']} on {trial['pairs']} new paired seeds"
    )
    if trial["saved"] == "keep-everything":
        return (
            f"Nothing clearly beat keep-everything, so the policy keeps everything. Best candidate: {scores}."
        )
    standing = f"{'beat' if trial['beats_uniform'] else 'was level with'} keep-everything: {scores}."
    if trial["saved"] == "the start":
        return f"Nothing clearly beat the starting policy, so the policy is {start}. It {standing}"
    return f"The policy {standing}"
