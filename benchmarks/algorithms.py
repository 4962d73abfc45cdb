"""The five search algorithms on MNIST, clean and noisy, at equal stage-one time."""

import time
from typing import Any

from benchmarks.common import WORK, compared, kept, load, policy, record, stage_one_figures
from ndf.search.algorithms import ALGORITHMS
from ndf.search.arena import Arena
from ndf.search.episodes import Rules, train_size
from ndf.search.rewards import REWARDS
from ndf.search.start import first_policy
from ndf.training.setup import make_setup
from ndf.training.workers import Workers, worker_count

SEARCH_SECONDS = 30
TIMED_EPISODES = 24
RUNS: dict[str, dict[str, Any]] = {"mnist": {"epochs": 2}, "mnist-noisy": {"epochs": 2, "lr": 0.075}}


def affordable() -> dict[str, int]:
    """How many episodes each algorithm gets through in SEARCH_SECONDS, from a short timed search."""
    data = load("mnist")
    real, counts = make_setup(data, device="cpu", **RUNS["mnist"]), {}
    with Workers(worker_count(None, real.device, 16), data.train.sample(real.learner.subset, 0)) as pool:
        for name in ("es", *ALGORITHMS):  # the first also starts the workers, and is timed again
            reward = ALGORITHMS[name].reward
            rules = Rules(
                setup=real.proxy(train_size(len(pool.shared))),
                reward=reward,
                checks=REWARDS[reward].checks,
                discount=0.99,
            )
            start = time.perf_counter()
            ALGORITHMS[name].search(
                Arena(pool, rules), first_policy(None, real, "filter", "remembered"), TIMED_EPISODES, 0
            )
            counts[name] = 4 * round(TIMED_EPISODES * SEARCH_SECONDS / (time.perf_counter() - start) / 4)
    return counts


if __name__ == "__main__":
    episodes = kept("algorithms-episodes", affordable)
    for work, run in RUNS.items():
        paths = [
            policy(work, f"timed-{name}", algorithm=name, start="blank", episodes=episodes[name], **run)
            for name in ALGORITHMS
        ]
        result = compared(load(work), paths, WORK / work, seeds=5, **run)
        record(f"algorithms-{work}", {**result, "stage_one": [*map(stage_one_figures, paths)]})
