"""Stage one: learn a policy from episodes on a subset, check it, and save it."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any

from torch import Tensor

from ndf import __version__, files, seeds
from ndf.data.dataset import Data, Split
from ndf.data.loading import as_data
from ndf.errors import Diverged, NdfError, choose, require_positive
from ndf.progress import SILENT, Progress
from ndf.report.pages import policy_report, write_policy_report
from ndf.search import es, reinforce
from ndf.search.episodes import Arena, Rules, Trial, train_size
from ndf.search.rewards import REWARDS
from ndf.search.trial import finding, try_candidates
from ndf.selection.methods import Method
from ndf.selection.policy import FLOORS, Policy
from ndf.selection.policy_file import save_policy
from ndf.training import tensorboard
from ndf.training.runs import Run, renumber
from ndf.training.setup import Setup, make_setup
from ndf.training.workers import Workers, worker_count

MIN_SUBSET = 32
MOST_WORKERS = 2 * es.PAIRS
CONTROLS = 4  # keep-everything episodes, to stand beside the search's
CANDIDATES = 2
TARGET_AT = 0.6  # the `speed` reward's default target is the controls' accuracy this far through


@dataclass(frozen=True)
class Algorithm:
    search: Callable[[Arena, str, int, int], list[Policy]]  # (arena, signal, episodes, seed) to candidates
    reward: str


ALGORITHMS = {"es": Algorithm(es.search, "gain"), "reinforce": Algorithm(reinforce.search, "accuracy")}


def train_policy(
    data: Data | str | Path,
    *,
    out: str | Path | None = None,
    algorithm: str = "es",
    signal: str = "remembered",
    episodes: int | None = None,
    subset: int | None = None,
    discount: float = 0.99,
    reward: str | None = None,
    target: float | None = None,
    checks: int | None = None,
    proxy: bool = True,
    learner: str | None = None,
    recipe: str = "tuned",
    epochs: float | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    device: str = "auto",
    workers: int | None = None,
    overwrite: bool = False,
    log_to_tensorboard: bool = False,
    progress: Progress = SILENT,
) -> Policy:
    """Return the learned policy, or keep-everything if nothing beat it; `policy.about` says which.

    The learner's options describe the stage-two run that the policy is for.
    """
    chosen = choose(ALGORITHMS, algorithm, "algorithm")
    reward = reward or chosen.reward
    scoring = choose(REWARDS, reward, "reward")
    choose(FLOORS, signal, "signal")
    require_positive(episodes=episodes, subset=subset, checks=checks)
    if episodes == 1:
        raise NdfError("--episodes must be at least 2")
    if not 0 <= discount <= 1:
        raise NdfError(f"--discount must be from 0 to 1, not {discount}")
    if target is not None and not (scoring.needs_target and 0 < target <= 1):
        raise NdfError("--target is a dev accuracy from 0 to 1, and goes with --reward speed")

    data = as_data(data)
    real = make_setup(
        data, learner=learner, recipe=recipe, epochs=epochs, lr=lr, batch_size=batch_size, device=device
    )
    real = real.changed(epochs=epochs or min(real.recipe.epochs, real.learner.episode_epochs))
    episodes, size = episodes or real.learner.episodes, min(subset or real.learner.subset, len(data.train))
    if size < MIN_SUBSET:
        raise NdfError(f"stage one needs a subset of at least {MIN_SUBSET} examples, not {size}")
    setup = real.proxy(train_size(size)) if proxy and real.learner.proxy else real
    rules = Rules(setup=setup, reward=reward, checks=checks or scoring.checks, discount=discount)
    pairs = min(real.learner.trial_pairs, max(4, episodes // 4))
    total, done = CONTROLS + episodes + (1 + CANDIDATES) * pairs, count(1)

    path = None if out is None else Path(out)
    with files.claim(path and path.parent, f".{path and path.name}.lock"):
        if path:
            files.refuse_existing(path, overwrite)
            files.refuse_existing(policy_report(path), overwrite)
        start = time.perf_counter()
        progress.say(
            f"Learning a filter for {data.name} by {algorithm}: "
            f"{episodes} episodes of {setup.learner.name} on {size:,} examples."
        )
        rows, _ = data.train.cut(size, seeds.derive(seed, "subset"))
        sample = data.train.take(rows).to(real.device)
        with (
            tensorboard.scalars(Path(f"{path}.tensorboard") if path and log_to_tensorboard else None) as log,
            Workers(worker_count(workers, real.device, MOST_WORKERS), sample) as pool,
        ):
            arena = Arena(pool, rules, lambda: progress.update("Episodes", next(done), total))
            controls = arena.play([Trial(None, seeds.derive(seed, "episode", n)) for n in range(CONTROLS)])
            if scoring.needs_target:
                usual = fmean(e.accuracies[int(TARGET_AT * len(e.accuracies))] for e in controls)
                arena.rules = replace(rules, target=target or usual)
            candidates = chosen.search(arena, signal, episodes, seed)
            searched = arena.played[CONTROLS:]
            for number, episode in enumerate(searched):
                log("return", episode.value, number)
            final = Arena(pool, replace(arena.rules, setup=real), arena.tick)
            winner, trial = try_candidates(final, candidates, pairs, seed)
        if all(episode.diverged for episode in final.played):
            raise Diverged(
                f"{real.learner.name} diverged in every episode; try an --lr below {real.recipe.lr:g}"
            )

        about = {
            "ndf": __version__,
            "data": data.describe(),
            "reads": data.encoder.kind,
            **real.describe(),
            "algorithm": algorithm,
            "episode_learner": setup.learner.name,
            "episodes": len(searched),
            "diverged_episodes": sum(episode.diverged for episode in searched),
            "subset": size,
            "reward": reward,
            "target": arena.rules.target if scoring.needs_target else None,
            "discount": discount,
            "seed": seed,
            "seconds": round(time.perf_counter() - start, 2),
            "workers": pool.count,
            "returns": [round(episode.value, 5) for episode in searched],
            "uniform_returns": [round(arena.rules.returns(e.accuracies)[0], 5) for e in controls],
            "trial": trial,
            "finding": finding(trial),
        }
        policy = replace(winner or Policy.keep_everything(signal), about=about)
        if path:
            save_policy(policy, path)
            write_policy_report(path, data, policy, _sample_run(setup, sample, rows, policy, seed))
    return policy


def _sample_run(
    setup: Setup, sample: Split, rows: Tensor, policy: Policy, seed: int
) -> dict[str, Any] | None:
    """What the policy keeps in one more run on the subset, for the report."""
    if policy.keeps_everything:
        return None
    run = Run(setup, sample, Method("the policy", policy), seed)
    with suppress(Diverged):
        run.training.run_to(run.training.steps)
    selection = run.selection()
    return selection and renumber(selection, rows)
