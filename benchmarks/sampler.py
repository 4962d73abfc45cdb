"""Records the table and the plots of `pipelines/adaptive_sampling.py`, at its CPU size."""

import shutil
from pathlib import Path

from benchmarks.common import WORK, record
from pipelines.adaptive_sampling import table

if __name__ == "__main__":
    record("sampler", table(folder := WORK / "adaptive-sampling"))
    for plot in ("policy-loss", "draws"):
        shutil.copy(folder / f"{plot}.png", Path(__file__).parents[1] / "docs" / f"sampler-{plot}.png")
