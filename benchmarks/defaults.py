"""Both stages with every option at its default, on all the cores, beside uniform."""

import sys
from typing import Any

import ndf
from benchmarks.common import WORK, default_policies, load, record, stage_one_figures
from ndf.files import read_json
from ndf.training.run_folder import RESULT

SEEDS = 3
WORKS = ("mnist", "cifar10", "imdb")


def stage_two(work: str, policy: str, name: str) -> list[dict[str, Any]]:
    folders = [WORK / "defaults" / f"{work}-{name}-{seed}" for seed in range(SEEDS)]
    for seed, folder in enumerate(folders):
        if not (folder / RESULT).exists():
            ndf.apply_policy(load(work), policy, folder, seed=seed, device="cpu")
    return [read_json(folder / RESULT) for folder in folders]


def measure(work: str) -> None:
    (path,) = default_policies(work, 1)
    runs = {"policy": stage_two(work, str(path), "policy")}
    if not ndf.load_policy(path).keeps_everything:  # otherwise uniform's runs are those runs, bit for bit
        runs["uniform"] = stage_two(work, "uniform", "uniform")
    record(f"defaults-{work}", {"stage_one": stage_one_figures(path), "runs": runs})


if __name__ == "__main__":
    for chosen in sys.argv[1:] or WORKS:
        measure(chosen)
