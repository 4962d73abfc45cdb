"""The demo runs both stages and a comparison on data that needs no download."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ndf.comparison.compare import compare
from ndf.data.loading import load_data
from ndf.policy.policy import Policy
from ndf.progress import Progress
from ndf.search.stage_one import train_policy

WRONG_LABELS = 0.3
SEEDS = 8


def run_demo(
    out: Path | None, *, seed: int, device: str, workers: int | None, progress: Progress
) -> tuple[Policy, dict[str, Any]]:
    data = load_data("digits", label_noise=WRONG_LABELS)
    progress.say(f"scikit-learn's digits, with {WRONG_LABELS:.0%} of the training labels made wrong.")
    shared: dict[str, Any] = {"seed": seed, "device": device, "workers": workers, "progress": progress}
    with TemporaryDirectory() as scratch:
        path = (out or Path(scratch)) / "learned.safetensors"
        policy = train_policy(data, out=path, **shared)
        return policy, compare(data, path, out and out / "comparison", seeds=SEEDS, control_limit=2, **shared)
