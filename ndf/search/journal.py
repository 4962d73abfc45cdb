"""Stage one's checkpoint. A search is a function of its episodes, so replaying them continues it exactly."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ndf import checkpoints, files
from ndf.errors import NdfError
from ndf.search.episodes import Episode

SETTINGS = "settings.ndf"


def journal_folder(policy: Path) -> Path:
    return Path(f"{policy}.unfinished")


class Journal:
    """One file for each finished job, numbered in the order that the search asks for them."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder, self.asked = folder, 0
        self.kept: dict[int, list[Episode]] = {}
        self.began = time.perf_counter()

    @property
    def seconds(self) -> float:
        """Spent so far, before an interruption too."""
        return time.perf_counter() - self.began

    @property
    def interrupted(self) -> bool:
        return self.folder is not None and (self.folder / SETTINGS).exists()

    def open(self, settings: dict[str, Any], resume: bool, overwrite: bool) -> None:
        if self.folder is None:
            return
        if self.interrupted and resume:
            checkpoints.require_same(
                checkpoints.read(self.folder / SETTINGS), settings, f"the search in {self.folder}"
            )
            jobs = [checkpoints.read(path) for path in self.folder.glob("job-*.ndf")]
            self.kept = {job["number"]: [Episode(**fields) for fields in job["episodes"]] for job in jobs}
            self.began -= max((job["seconds"] for job in jobs), default=0.0)
            return
        if self.interrupted and not overwrite:
            raise NdfError(
                f"{self.folder} holds an interrupted search; pass --resume to continue it, or --overwrite"
            )
        self.discard()
        checkpoints.write(self.folder / SETTINGS, settings)

    def numbers(self, count: int) -> range:
        self.asked += count
        return range(self.asked - count, self.asked)

    def add(self, number: int, episodes: list[Episode]) -> None:
        if self.folder:
            job = {"number": number, "seconds": self.seconds, "episodes": [*map(vars, episodes)]}
            checkpoints.write(self.folder / f"job-{number}.ndf", job)

    def discard(self) -> None:
        if self.folder and self.folder.exists():
            (self.folder / SETTINGS).unlink(missing_ok=True)  # first, so that half a journal is none
            for path in (*self.folder.glob("job-*.ndf"), *self.folder.glob(f".*{files.PARTIAL}")):
                path.unlink()
            with suppress(OSError):  # the user has put files of their own there
                self.folder.rmdir()
