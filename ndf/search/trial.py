"""Stage one's final trial asks whether a candidate beats what the user had, on the real learner."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from ndf import seeds
from ndf.policy.policy import Policy
from ndf.search.episodes import RealEpisodes, Rules
from ndf.search.jobs import Jobs
from ndf.selectors.methods import Method
from ndf.stats import mean_and_margin

CONFIDENCE = 0.9  # This is two-sided, so each of two candidates must pass a one-sided test at 95%.

Curve = Sequence[Sequence[float]]  # The examples trained, seconds and dev accuracy at each check.


def _curve(shared: dict[str, RealEpisodes], job: tuple[Rules, Policy | None, int, bool]) -> Curve:
    rules, policy, seed, weighted = job
    return replace(shared["trial"], rules=rules).curve(Method("", policy), seed, weighted)


def play_trial(
    jobs: Jobs, rules: Rules, policies: Sequence[Policy | None], pairs: int, seed: int, weighted: bool
) -> list[list[Curve]]:
    """Train under each policy on the same seeds, which the search never used. None keeps everything."""
    asked = [
        (rules, policy, seeds.derive(seed, "trial", n), weighted) for policy in policies for n in range(pairs)
    ]
    curves = jobs.run(_curve, asked, lambda done: jobs.progress.update("Final trial", done, len(asked)))
    return [curves[first : first + pairs] for first in range(0, len(curves), pairs)]


def judge(
    arms: Sequence[Sequence[Curve]], rules: Rules, has_start: bool, proven: bool
) -> tuple[int, dict[str, Any]]:
    """Return the number of the arm to save, and the trial's figures.

    The arms are keep-everything, the candidates, and last any starting policy. A candidate must clearly beat
    the incumbent. That is the start if it is clearly better than keep-everything or, being `proven` on other
    data, not clearly worse.
    """
    values = [[rules.returns([point[2] for point in curve])[0] for curve in arm] for arm in arms]
    # A control that diverged says nothing about which data to keep.
    usable = [pair for pair, value in enumerate(values[0]) if math.isfinite(value)] or [0]

    def gain(ours: float, theirs: float) -> float:
        if math.isfinite(ours - theirs):
            return ours - theirs
        # A user's metric may be negative, so a divergence counts as losing the other's whole return.
        return abs(ours) if math.isfinite(ours) else -abs(theirs) if math.isfinite(theirs) else 0.0

    def gap(arm: int, other: int) -> tuple[float, float]:
        return mean_and_margin([gain(values[arm][n], values[other][n]) for n in usable], CONFIDENCE)

    def least_gap(arm: int, other: int) -> float:
        mean, margin = gap(arm, other)
        return mean - margin

    def finished(arm: int) -> list[Curve]:
        return [arms[arm][n] for n in usable if math.isfinite(values[arm][n])]

    stands = has_start and (least_gap(0, -1) <= 0 if proven else least_gap(-1, 0) > 0)
    incumbent = len(arms) - 1 if stands else 0
    best = max(range(1, len(arms) - has_start), key=lambda arm: least_gap(arm, incumbent))
    saved = best if least_gap(best, incumbent) > 0 else incumbent
    shown = saved or best
    mean, margin = gap(shown, 0)
    return saved, {
        "saved": "the search's" if saved == best else "the start" if saved else "keep-everything",
        "beats_uniform": bool(saved) and mean > margin,
        "pairs": len(usable),
        "return_gain": mean,
        "return_margin": margin if len(usable) > 1 else None,
        "dev_accuracy": fmean([curve[-1][2] for curve in finished(shown)] or [0]),
        "uniform_dev_accuracy": fmean([curve[-1][2] for curve in finished(0)] or [0]),
        "curves": {"uniform": finished(0), "best candidate": finished(shown)},
    }


def finding(trial: dict[str, Any], start: str | None) -> str:
    form = ".4g" if trial["measure"] == "metric" else ".2%"
    scores = (
        f"dev {trial['measure']} {trial['dev_accuracy']:{form}} "
        f"against {trial['uniform_dev_accuracy']:{form}}, "
        f"with {trial['learner']} on {trial['pairs']} new paired seeds"
    )
    if trial["saved"] == "keep-everything":
        return (
            "Selection did not help here. Nothing clearly beat keep-everything, so the policy keeps "
            f"everything. Best candidate: {scores}."
        )
    standing = f"{'beat' if trial['beats_uniform'] else 'was level with'} keep-everything: {scores}."
    if trial["saved"] == "the start":
        helps = "" if trial["beats_uniform"] else "Selection did not measurably help here. "
        return f"{helps}The search found nothing better than {start}, so that is saved. It {standing}"
    return f"The policy {standing}"
