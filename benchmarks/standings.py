"""Our policies and their peers, under the strict protocol and the paper's."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.common import WORK, compared, default_policies, load, policy, record, stage_one_figures

PEERS = ["infobatch", "selective-backprop", "self-paced"]
PAPER_PEERS = ["self-paced", "self-paced:0.25", "randdrop"]


def paper_policies(work: str, **options: Any) -> list[Path]:
    """The paper's setting: its optimiser, the fresh signal, and its reward for `reinforce`."""
    options |= {"recipe": "paper", "signal": "fresh"}
    return [
        policy(work, "es-fresh", **options),
        policy(work, "reinforce", algorithm="reinforce", reward="speed", **options),
    ]


def table(name: str, work: str, ours: list[Path], peers: list[str], folder: str = "", **options: Any) -> None:
    result = compared(load(work), [*ours, *peers], WORK / (folder or name), **options)
    record(name, {**result, "stage_one": [stage_one_figures(path) for path in ours]})


def mnist() -> None:
    table("mnist", "mnist", default_policies("mnist", 3), PEERS, epochs=2, seeds=5)


def mnist_noisy() -> None:
    # Wrong labels want a lower rate, so the grid is centred lower for every method.
    run: dict[str, Any] = {"epochs": 2, "lr": 0.075}
    ours = [policy("mnist-noisy", **run), policy("mnist-noisy", "es-fresh", signal="fresh", **run)]
    table("mnist-noisy", "mnist-noisy", ours, [*PEERS, "rho-loss"], seeds=5, **run)


def cifar10() -> None:
    ours = default_policies("cifar10", 1) + default_policies("mnist", 1)
    table("cifar10", "cifar10", ours, PEERS, epochs=4, control_limit=2)


def cifar10n() -> None:
    ours = [policy("cifar10n", epochs=2)]
    table("cifar10n", "cifar10n", ours, [*PEERS, "rho-loss"], epochs=2, control_limit=2)


def imdb() -> None:
    table("imdb", "imdb", default_policies("imdb", 1), PEERS, epochs=2, control_limit=2)


def mnist_order() -> None:
    ours = [
        policy("mnist", "order", mode="order", epochs=2),
        policy("mnist", "order-from-blank", mode="order", start="blank", epochs=2),
        policy("mnist", "reorder", mode="reorder", epochs=2),
    ]
    table("mnist-order", "mnist", ours, ["general", "infobatch"], epochs=2, seeds=12)


def cifar10_order() -> None:
    ours = [policy("cifar10", "order", mode="order")]
    table("cifar10-order", "cifar10", ours, [], folder="cifar10", epochs=8, seeds=5, control_limit=1.5)


def mnist_paper() -> None:
    ours = paper_policies("mnist", epochs=2, episodes=96, subset=12_000)
    table("mnist-paper", "mnist", ours, PAPER_PEERS, protocol="paper")


def imdb_paper() -> None:
    ours = paper_policies("imdb", epochs=1, episodes=96, subset=12_000)
    table("imdb-paper", "imdb", ours, PAPER_PEERS, protocol="paper")


TABLES: dict[str, Callable[[], None]] = {
    make.__name__.replace("_", "-"): make
    for make in (
        mnist,
        mnist_noisy,
        cifar10,
        cifar10n,
        imdb,
        mnist_order,
        cifar10_order,
        mnist_paper,
        imdb_paper,
    )
}

if __name__ == "__main__":
    for chosen in sys.argv[1:] or TABLES:
        TABLES[chosen]()
