"""Finding wrong labels: a run's own suspicion score, against cleanlab with five-fold cross-validation."""

import csv
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from cleanlab.rank import get_label_quality_scores
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

import ndf
from benchmarks.common import DATA, kept, load, record
from ndf.data.dataset import Data
from ndf.selectors.methods import UNIFORM
from ndf.training.loop import Training
from ndf.training.run_folder import EXAMPLES
from ndf.training.setup import make_setup

SEEDS = 3
FOLDS = 5
RUNS: dict[str, dict[str, Any]] = {"mnist-noisy": {"epochs": 4, "lr": 0.0375}, "cifar10n": {"epochs": 4}}


def ours(data: Data, seed: int, options: dict[str, Any]) -> tuple[np.ndarray, float, float]:
    """Scores, the training's time, and that of the whole call with its tests and its report."""
    with TemporaryDirectory() as folder:
        start = time.perf_counter()
        result = ndf.apply_policy(data, "uniform", folder, seed=seed, device="cpu", **options)
        seconds = time.perf_counter() - start
        rows = sorted(csv.DictReader((Path(folder) / EXAMPLES).open()), key=lambda row: int(row["example"]))
    return np.array([float(row["suspicion"]) for row in rows]), result["train_seconds"], seconds


def cross_validated(data: Data, seed: int, options: dict[str, Any]) -> tuple[dict[str, np.ndarray], float]:
    """Each of cleanlab's scores, from the same learner in the same loop."""
    setup, labels, start = (
        make_setup(data, device="cpu", **options),
        data.train.labels.numpy(),
        time.perf_counter(),
    )
    chances = np.empty((len(labels), len(data.classes)))
    for seen, unseen in StratifiedKFold(FOLDS, shuffle=True, random_state=seed).split(labels, labels):
        training = Training(setup, data.train.take(torch.from_numpy(seen)), UNIFORM, seed=seed)
        training.run_to(training.steps)
        chances[unseen] = training.logits(data.train.inputs[unseen]).softmax(1).numpy()
    seconds = time.perf_counter() - start
    methods = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
    return {name: -get_label_quality_scores(labels, chances, method=name) for name in methods}, seconds


def measure(work: str, seed: int) -> dict[str, Any]:
    data = load(work)
    wrong = (data.train.labels != ndf.load_data(DATA[work]["name"]).train.labels).numpy()
    scores, training, whole = ours(data, seed, RUNS[work])
    theirs, their_seconds = cross_validated(data, seed, RUNS[work])
    return {
        "auroc": roc_auc_score(wrong, scores),
        "train_seconds": training,
        "call_seconds": whole,
        "cleanlab_auroc": {name: roc_auc_score(wrong, values) for name, values in theirs.items()},
        "cleanlab_seconds": their_seconds,
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    for chosen in sys.argv[1:] or RUNS:
        runs = [kept(f"suspects-{chosen}-{seed}", measure, chosen, seed) for seed in range(SEEDS)]
        record(f"suspects-{chosen}", {**RUNS[chosen], "runs": runs})
