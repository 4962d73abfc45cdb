"""One search from end to end: the controls, the algorithm, and the final trial."""

from dataclasses import replace
from itertools import count
from statistics import fmean
from typing import Any

from ndf import __version__, seeds
from ndf.errors import Diverged
from ndf.progress import Progress
from ndf.search.algorithms import ALGORITHMS
from ndf.search.arena import Arena
from ndf.search.episodes import Trial
from ndf.search.rewards import REWARDS
from ndf.search.start import first_policy
from ndf.search.trial import finding, try_candidates
from ndf.selection.policy import MODES, Policy
from ndf.training.setup import Setup

CONTROLS = 4  # keep-everything episodes, to stand beside the search's
CANDIDATES = 2
TARGET_AT = 0.6  # the `speed` reward's default target is the controls' accuracy this far through


def learn(
    arena: Arena, real: Setup, start: Policy | None, settings: dict[str, Any], progress: Progress
) -> Policy:
    episodes, seed, mode, signal = (settings[name] for name in ("episodes_asked", "seed", "mode", "signal"))
    pairs, needs_target = (
        min(real.learner.trial_pairs, max(4, episodes // 4)),
        REWARDS[settings["reward"]].needs_target,
    )
    total, done = CONTROLS + episodes + (1 + CANDIDATES + bool(start)) * pairs, count(1)
    arena.tick = lambda: progress.update("Episodes", next(done), total)

    controls = arena.play([Trial(None, seeds.derive(seed, "episode", n)) for n in range(CONTROLS)])
    if needs_target:
        usual = fmean(e.accuracies[int(TARGET_AT * len(e.accuracies))] for e in controls)
        arena.rules = replace(arena.rules, target=settings["target_asked"] or usual)
    try:
        candidates = ALGORITHMS[settings["algorithm"]].search(
            arena, first_policy(start, real, mode, signal), episodes, seed
        )
        final = replace(arena, rules=replace(arena.rules, setup=real), played=[])
        begun = start and start.converted(mode, signal)
        # What is known of the start is known only under its own signal, and not as a pure reordering.
        proven = bool(start and start.signal == signal and mode != "reorder")
        winner, trial = try_candidates(final, candidates, pairs, seed, begun, proven)
        if all(episode.diverged for episode in final.played):
            raise Diverged(
                f"{real.learner.name} diverged in every episode; try an --lr below {real.recipe.lr:g}"
            )
    except Diverged:
        arena.journal.discard()
        raise
    searched = arena.played[CONTROLS:]
    about = {
        "ndf": __version__,
        **settings,
        "episodes": len(searched),
        "diverged_episodes": sum(episode.diverged for episode in searched),
        "target": arena.rules.target if needs_target else None,
        "seconds": round(arena.journal.seconds, 2),
        "workers": arena.workers.count * arena.ranks.count,
        "returns": [round(episode.value, 5) for episode in searched],
        "uniform_returns": [round(arena.rules.returns(e.accuracies)[0], 5) for e in controls],
        "trial": trial,
        "finding": finding(trial, f"{settings['start']}, as {MODES[mode]}"),
    }
    return replace(winner or Policy.keep_everything(signal, mode), about=about)
