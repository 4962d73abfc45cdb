"""The demo checks a few labels, runs both stages and compares, on data that needs no download."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from ndf import files, seeds
from ndf.comparison.compare import compare
from ndf.data.dataset import Data, Split
from ndf.data.dev import ID, row_ids
from ndf.data.loading import load_data
from ndf.policy.policy import Policy
from ndf.progress import Progress
from ndf.search.stage_one import train_policy

MISREAD = {1: 7, 3: 8, 4: 9, 6: 5}  # These digits are often given the label of the other.
SHARE, CHECKED, SEEDS = 0.4, 150, 5


def _misread(data: Data) -> Data:
    labels, others = data.train.labels, torch.tensor([MISREAD.get(digit, digit) for digit in range(10)])
    wrong = torch.rand(len(labels), generator=seeds.generator(0, "demo")) < SHARE
    return replace(data, train=Split(data.train.inputs, torch.where(wrong, others[labels], labels)))


def run_demo(
    out: Path | None, *, seed: int, device: str, workers: int | None, progress: Progress
) -> tuple[Policy, dict[str, Any]]:
    clean = load_data("digits")
    data, checked = _misread(clean), clean.train.sample(CHECKED, seed)
    pairs = ", ".join(f"{digit}s as {other}" for digit, other in MISREAD.items())
    progress.say(f"scikit-learn's digits, with {SHARE:.0%} of some digits mislabelled: {pairs}.")
    progress.say(f"The true labels of {CHECKED} rows stand in for those that a person would check.")
    shared: dict[str, Any] = {"seed": seed, "device": device, "workers": workers, "progress": progress}
    with TemporaryDirectory() as scratch:
        path, dev = (out or Path(scratch)) / "learned.safetensors", Path(scratch, "checked.csv")
        rows = zip(row_ids(checked.inputs), checked.labels.tolist(), strict=True)
        files.write(dev, files.csv_text([{ID: name, "label": label} for name, label in rows]))
        policy = train_policy(data, dev=dev, out=path, **shared)
        folder = out and out / "comparison"
        return policy, compare(data, path, folder, dev=dev, seeds=SEEDS, control_limit=2, **shared)
