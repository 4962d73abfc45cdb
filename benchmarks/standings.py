"""Our policies and their peers, under the strict protocol and the paper's."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from benchmarks.common import WORK, compared, load, policy, record, stage_one_figures
from ndf.policy.policy import MIN_FLOOR, Policy

PEERS = ["infobatch", "selective-backprop", "self-paced"]
PAPER_PEERS = ["self-paced", "self-paced:0.25", "randdrop"]
PAPER_SETTING: dict[str, Any] = {"recipe": "paper", "signal": "fresh"}
NEAR_MISSES = (-2.0, 2.0, 4.0, -2.0, -6.0, -6.0, -6.0)  # chosen on held-out training data


def table(name: str, work: str, policies: list[Any], **options: Any) -> None:
    result = compared(load(work), policies, WORK / work, **options)
    learned = [stage_one_figures(each) for each in policies if isinstance(each, Path)]
    record(name, {**result, "stage_one": learned})


def mnist() -> None:
    ours = [
        policy("mnist", "filter"),
        policy("mnist", "filter-from-blank", start="blank"),
        policy("mnist", "reorder", mode="reorder"),
    ]
    shipped = ["general", "general-losses", "mnist"]
    table("mnist", "mnist", [*shipped, *ours, *PEERS], epochs=2, seeds=10, control_limit=8)


def mnist_noisy() -> None:
    # Wrong labels want a lower rate, so the grid is centred lower for every method.
    run: dict[str, Any] = {"epochs": 6, "lr": 0.075}
    ours = [policy("mnist-noisy", "filter", **run), policy("mnist-noisy", "fresh", signal="fresh", **run)]
    table(
        "mnist-noisy",
        "mnist-noisy",
        ["general", *ours, *PEERS[:2], "rho-loss"],
        seeds=5,
        control_limit=2,
        **run,
    )


def mnist_noisy_long() -> None:
    """Uniform's best may be a long run at a rate below the other table's grid."""
    table("mnist-noisy-long", "mnist-noisy", ["general"], epochs=12, lr=0.01875, seeds=5, control_limit=2)


def cifar10() -> None:
    table("cifar10", "cifar10", ["general", "infobatch"], epochs=8, seeds=4, control_limit=2)


def cifar10n() -> None:
    table("cifar10n", "cifar10n", ["general", "infobatch"], epochs=8, control_limit=1)


def imdb() -> None:
    table("imdb", "imdb", ["general", *PEERS[:2]], epochs=2, seeds=5, control_limit=2)


def paper(work: str, epochs: float, *more: Any) -> None:
    """The paper's setting: its optimiser, the fresh signal, and its reward for `reinforce`."""
    run: dict[str, Any] = PAPER_SETTING | {
        "start": "blank",
        "epochs": epochs,
        "episodes": 96,
        "subset": 12_000,
    }
    ours = [
        policy(work, "es-fresh", **run),
        policy(work, "reinforce", algorithm="reinforce", reward="speed", **run),
    ]
    table(f"{work}-paper", work, ["general", *ours, *more, *PAPER_PEERS], protocol="paper")


def mnist_paper() -> None:
    """Under a fixed, low rate the best examples are the near misses, and far fewer than a search tries."""
    blank = Policy.blank("fresh", ("difficulty",), 10)
    start = replace(blank, floor=MIN_FLOOR, weights=torch.tensor([*NEAR_MISSES, 0.0]))
    narrow = policy(
        "mnist", "near-misses", start=start, epochs=3, episodes=16, subset=24_000, **PAPER_SETTING
    )
    paper("mnist", 2, narrow, "hardest:0.1")


def imdb_paper() -> None:
    paper("imdb", 1)


def cifar10_paper() -> None:
    table("cifar10-paper", "cifar10", ["general"], protocol="paper", learner="resnet32", epochs=16, seeds=1)


TABLES: dict[str, Callable[[], None]] = {
    make.__name__.replace("_", "-"): make
    for make in (
        *(mnist, mnist_noisy, mnist_noisy_long, cifar10, cifar10n, imdb),
        *(mnist_paper, imdb_paper, cifar10_paper),
    )
}

if __name__ == "__main__":
    for chosen in sys.argv[1:] or TABLES:
        TABLES[chosen]()
