"""Learns the shipped `general` policy: one search, whose pairs of episodes take turns on several tasks.

It reads the training splits of MNIST, CIFAR-10 and IMDB and nothing else, so other data sets can test it.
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
from ndf.data.dataset import Split
from ndf.search import es
from ndf.search.episodes import Episode, Rules, Trial, run_episodes
from ndf.selection import features
from ndf.selection.policy import Policy
from ndf.selection.policy_file import save_policy
from ndf.training.setup import make_setup
from ndf.training.workers import Workers, worker_count

EPISODES = 768
TASKS: list[tuple[str, float, Sequence[int] | None, str, int, int]] = [
    # data, wrong labels, classes, learner, subset, epochs
    ("mnist", 0.0, None, "mlp-small", 20_000, 2),
    ("mnist", 0.0, None, "mlp-small", 20_000, 5),
    ("mnist", 0.3, None, "mlp-small", 20_000, 3),
    ("mnist", 0.1, None, "mlp-small", 10_000, 8),
    # A few classes give a subset as many examples of each as the full data has.
    ("cifar10", 0.0, (0, 1, 8, 9), "convnet-small", 10_000, 8),
    ("cifar10", 0.0, (2, 6, 7), "convnet-small", 10_000, 6),
    ("imdb", 0.0, None, "bag", 16_000, 2),
    ("mnist", 0.0, (3, 5, 8), "mlp-small", 12_000, 4),
]


def prepared(
    name: str, noise: float, classes: Sequence[int] | None, learner: str, size: int, epochs: int
) -> tuple[Split, Rules]:
    data = ndf.load_data(name, label_noise=noise)
    train = data.train
    if classes:
        train = train.take(torch.isin(train.labels, torch.tensor(classes)).nonzero()[:, 0])
    setup = make_setup(data, learner=learner, epochs=epochs, device="cpu")
    return train.sample(size, seed=0), Rules(setup=setup, reward="gain", checks=1, discount=1.0)


def play_one(tasks: Sequence[tuple[Split, Rules]], job: tuple[int, Trial]) -> Episode:
    subset, rules = tasks[job[0]]
    return run_episodes(subset, (rules, [job[1]]))[0]


class Mixture:
    """An arena that scales returns by each task's usual difference in a pair, so that none dominates."""

    def __init__(self, workers: Workers) -> None:
        self.workers, self.turns = workers, cycle(range(len(workers.shared)))
        self.squares: list[list[float]] = [[] for _ in workers.shared]

    def play(self, trials: Sequence[Trial]) -> list[Episode]:
        tasks = [next(self.turns) for _ in trials[::2]]
        played = dict(self.workers.finished(play_one, [(tasks[n // 2], t) for n, t in enumerate(trials)]))
        scaled = []
        for pair, task in enumerate(tasks):
            plus, minus = played[2 * pair], played[2 * pair + 1]
            self.squares[task].append((plus.value - minus.value) ** 2)
            scale = max(fmean(self.squares[task][-12:]) ** 0.5, 1e-6)
            scaled += [replace(episode, returns=[episode.value / scale]) for episode in (plus, minus)]
        print(".", end="", flush=True)
        return scaled


def learn(path: Path, episodes: int = EPISODES, workers: int | None = None) -> None:
    tasks, began = [prepared(*task) for task in TASKS], time.perf_counter()
    with Workers(worker_count(workers, torch.device("cpu"), 2 * es.PAIRS), tasks) as pool:
        arena: Any = Mixture(pool)
        start = Policy.blank("remembered", features.PORTABLE, 0, mode="order")
        _, late_mean = es.search(arena, start, episodes, seed=0, pace=0.6)
    about = {
        "ndf": ndf.__version__,
        "algorithm": "es",
        "episodes": episodes,
        "tasks": [
            f"{name} {learner} {epochs} epochs, {noise:.0%} wrong"
            for name, noise, _, learner, _, epochs in TASKS
        ],
        "finding": "Learned across several tasks. Use ndf compare to see whether it helps on yours.",
    }
    save_policy(replace(late_mean, about=about), path)
    print(f"\nSaved {path} after {time.perf_counter() - began:.0f} s")


if __name__ == "__main__":
    learn(Path(sys.argv[1] if sys.argv[1:] else "checkpoints/general.safetensors"))
