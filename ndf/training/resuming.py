"""Stage two's checkpoint: when to write it, and whether a run may continue from it."""

import time
from pathlib import Path
from typing import Any

from ndf import checkpoints
from ndf.errors import NdfError
from ndf.selection.policy import Policy
from ndf.training import run_folder
from ndf.training.runs import Run

LEAST_GAP = 2.0  # seconds between checkpoints
GAP_IN_SAVES = 50  # so that they take at most 2% of a run


def earlier_work(
    folder: Path, settings: dict[str, Any], policy: Policy | None, resume: bool, overwrite: bool
) -> dict[str, Any]:
    """Has `run` if there is one to continue, `result` if it has finished, and neither for a new start."""
    if resume and (folder / run_folder.CHECKPOINT).exists():
        saved = checkpoints.read(folder / run_folder.CHECKPOINT)
        if not isinstance(saved, dict) or set(saved) != {"settings", "run"}:
            raise NdfError(f"{folder / run_folder.CHECKPOINT} is not a run's checkpoint")
        checkpoints.require_same(saved["settings"], settings, f"the run in {folder}")
        run_folder.require_ours(folder, settings, policy)
        return saved
    if resume and not overwrite and (folder / run_folder.RESULT).exists():
        result = run_folder.read_part(folder, run_folder.RESULT)
        checkpoints.require_same(result["settings"], settings, f"the run in {folder}")
        return {"result": result}
    run_folder.require_free(folder, overwrite)
    run_folder.require_ours(folder, settings, policy)
    return {}


class Checkpointer:
    def __init__(self, folder: Path | None, settings: dict[str, Any], run: Run) -> None:
        self.path, self.settings, self.run = folder and folder / run_folder.CHECKPOINT, settings, run
        self.due = 0.0

    def save_if_due(self) -> None:
        if self.path and (start := time.monotonic()) >= self.due:
            checkpoints.write(self.path, {"settings": self.settings, "run": self.run.state_dict()})
            end = time.monotonic()
            self.due = end + max(LEAST_GAP, GAP_IN_SAVES * (end - start))

    def discard(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)
