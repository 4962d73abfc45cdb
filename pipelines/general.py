"""Learns the shipped policies `general` and `general-losses`: `python -m pipelines.general NAME`.

Each is one search, whose pairs of episodes take turns on the tasks in `pipelines/tasks.py`. It starts from
fixed curves, chosen after the trials that docs/shipped.md describes.
"""

import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

import ndf
from ndf.search import es
from ndf.search.episodes import Episode, Trial, run_episodes
from ndf.selection import features
from ndf.selection.policy import Policy
from ndf.selection.policy_file import save_policy
from ndf.training.workers import Workers, worker_count
from pipelines import tasks

PACE = 0.1
FLOOR = 0.02  # for a filter that starts from these weights
SKETCHES = {  # a curve for each gate, from the hardest examples to the easiest
    "general": [
        [0.0, 0.5, 0.5, 0.5, -1.0, -3.5, -6.0],
        [-2.5, -1.0, 0.0, 0.5, -0.5, -1.5, -3.0],
        [-7.5, -4.5, -0.5, 2.0, 0.5, -1.5, -3.0],
        [2.0, 2.0, 2.0, 2.0, 1.5, 0.5, -1.0],
        [-2.5, -2.0, -0.5, 1.5, 1.0, 0.0, -0.5],
        [2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0],
    ],
    "general-losses": [
        [1.0, 0.0, -1.5, -2.5, -3.0],
        [0.0, 1.0, 0.5, -0.5, -1.0],
        [0.0, 1.5, 1.5, 1.5, 1.0],
        [1.5, 2.0, 2.0, 2.0, 2.0],
    ],
}
RECIPES = {  # features, tasks and episodes
    "general": (features.ADAPTIVE, tasks.CLASSIFICATION, 736),
    "general-losses": (features.SCALE_FREE, tasks.LOSSES_ONLY, 384),
}


def play_one(prepared: Sequence[tasks.Prepared], job: tuple[int, Trial]) -> Episode:
    subset, rules = prepared[job[0]]
    return run_episodes(subset, (rules, [job[1]]))[0]


class Mixture:
    """An arena that scales returns by each task's usual difference in a pair, so that none dominates."""

    def __init__(self, workers: Workers) -> None:
        self.workers, self.turns = workers, cycle(range(len(workers.shared)))
        self.squares: list[list[float]] = [[] for _ in workers.shared]

    def play(self, trials: Sequence[Trial]) -> list[Episode]:
        turns = [next(self.turns) for _ in trials[::2]]
        played = dict(self.workers.finished(play_one, [(turns[n // 2], t) for n, t in enumerate(trials)]))
        scaled = []
        for pair, task in enumerate(turns):
            plus, minus = played[2 * pair], played[2 * pair + 1]
            self.squares[task].append((plus.value - minus.value) ** 2)
            scale = max(fmean(self.squares[task][-12:]) ** 0.5, 1e-6)
            scaled += [replace(episode, returns=[episode.value / scale]) for episode in (plus, minus)]
        print(".", end="", flush=True)
        return scaled


def sketch(name: str) -> Policy:
    blank = Policy.blank("remembered", RECIPES[name][0], 0, mode="order")
    curves = torch.tensor(SKETCHES[name]).flatten()
    return replace(blank, floor=FLOOR, weights=torch.cat([curves, blank.weights[len(curves) :]]))


def learn(name: str, path: Path, workers: int | None = None) -> None:
    _, chosen, episodes = RECIPES[name]
    prepared, began = [task.prepared() for task in chosen], time.perf_counter()
    with Workers(worker_count(workers, torch.device("cpu"), 2 * es.PAIRS), prepared) as pool:
        arena: Any = Mixture(pool)
        _, late_mean = es.search(arena, sketch(name), episodes, seed=0, pace=PACE)
    about = {
        "ndf": ndf.__version__,
        "algorithm": "es",
        "episodes": episodes,
        "seconds": round(time.perf_counter() - began),
        "workers": pool.count,
        "tasks": [*map(str, chosen)],
        "finding": "Learned across many tasks. Use ndf compare to see whether it helps on yours.",
    }
    save_policy(replace(late_mean, about=about), path)
    print(f"\nSaved {path}")


if __name__ == "__main__":
    for wanted in sys.argv[1:] or RECIPES:
        learn(wanted, Path(f"checkpoints/{wanted}.safetensors"))
