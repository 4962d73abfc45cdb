"""A runner that saves each finished run, and never makes one twice."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ndf import files
from ndf.comparison.runner import Job, RunResult
from ndf.progress import Progress


class SavingRunner:
    def __init__(self, folder: Path, progress: Progress) -> None:
        self.folder, self.progress = folder, progress

    def _finished(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, RunResult]]:
        """Train, and yield each job with its result, in any order."""
        raise NotImplementedError

    def _identity(self, job: Job) -> Any:
        """Return everything that could change a run's result. The run is saved under its hash."""
        raise NotImplementedError

    def __call__(self, jobs: Sequence[Job]) -> list[RunResult]:
        todo = self._unsaved(jobs)
        task = f"{'Tuning' if jobs[0].tuning else 'Training'} at {jobs[0].epochs:g} epochs"
        if todo:
            self.progress.update(task, 0, len(todo))
        for done, (job, result) in enumerate(self._finished(todo), 1):
            files.write(self._path(job), json.dumps(asdict(result)))
            self.progress.update(task, done, len(todo))
        return [RunResult(**files.read_json(self._path(job))) for job in jobs]

    def _path(self, job: Job) -> Path:
        return self.folder / f"{files.digest(self._identity(job))}.json"

    def _unsaved(self, jobs: Sequence[Job]) -> list[Job]:
        return list({self._path(job): job for job in jobs if not self._saved(job)}.values())

    def _saved(self, job: Job) -> RunResult | None:
        try:
            return RunResult(**files.read_json(self._path(job)))
        except (OSError, ValueError, TypeError):  # A run whose file is missing or damaged is made again.
            return None
