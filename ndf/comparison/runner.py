"""Running a comparison's trainings, and keeping each finished one."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ndf import __version__, files
from ndf.data.dataset import Data, Split
from ndf.errors import Diverged
from ndf.progress import Progress
from ndf.selection.methods import UNIFORM, Method
from ndf.training.devices import clock, hardware, threads
from ndf.training.loop import Training
from ndf.training.runs import CURVE_POINTS, Run
from ndf.training.setup import Setup
from ndf.training.workers import Workers

HELD_OUT_SHARE = 0.1
MAX_HELD_OUT = 10_000
PROBE_STEPS = 8

Outcome = dict[str, Any]  # `curve`, `selection` and `diverged`


@dataclass(frozen=True, kw_only=True)
class Job:
    method: Method
    setup: Setup
    seed: int
    tuning: bool = False  # judged on held-out training data, never on the test split
    points: int = CURVE_POINTS
    target: float | None = None


def held_out_size(size: int) -> int:
    return min(MAX_HELD_OUT, max(1, round(HELD_OUT_SHARE * size)))


def run_job(splits: tuple[Split, Split], job: Job) -> Outcome:
    train, judge = splits
    method, size = job.method, len(train)
    if job.tuning:
        held, rest = train.cut(held_out_size(size), seed=~job.seed)
        train, judge = train.take(rest), train.take(held)
        method = replace(method, screen=method.screen and method.screen.take(rest))
    try:
        run = Run(job.setup, train, method, job.seed, size)
        curve = list(run.curve(judge, 1 if job.tuning else job.points, job.target))
    except Diverged:
        return {"diverged": True, "curve": [], "selection": None}
    return {"diverged": False, "curve": curve, "selection": None if job.tuning else run.selection()}


class Runner:
    """Each finished run is a file named for everything that could change it."""

    def __init__(
        self, data: Data, setup: Setup, folder: Path | None, workers: int, progress: Progress
    ) -> None:
        self.data, self.setup, self.folder, self.progress = data, setup, folder, progress
        splits = data.train.to(setup.device), data.load_test().to(setup.device)
        self.pool = Workers(workers, splits)
        self.hardware = hardware(setup.device)
        # Times are compared between runs, so the machine and its load are part of a run's name too.
        self.common = [__version__, *(split.fingerprint() for split in splits), self.hardware, workers]
        self.known: dict[str, Outcome] = {}

    def key(self, job: Job) -> str:
        settings = {**job.setup.describe(), "epochs": job.setup.steps(len(self.data.train))}
        details = [job.method.identity(), settings, job.seed, job.tuning, job.points, job.target]
        return files.digest([self.common, details])

    def kept(self, job: Job) -> Outcome | None:
        key = self.key(job)
        if key not in self.known and self.folder:
            with suppress(OSError, ValueError, KeyError, TypeError):  # a damaged file is run again
                saved = files.read_json(self.folder / f"{key}.json")
                self.known[key] = {name: saved[name] for name in ("diverged", "curve", "selection")}
        return self.known.get(key)

    def run(self, jobs: Sequence[Job], task: str) -> list[Outcome]:
        missing = {self.key(job): job for job in jobs if self.kept(job) is None}
        todo = sorted(missing.values(), key=lambda job: -self._work(job))  # so that no core idles for long
        if todo:
            self.progress.update(task, 0, len(todo))
        for done, (position, outcome) in enumerate(self.pool.finished(run_job, todo), 1):
            job = todo[position]
            self.known[self.key(job)] = outcome
            if self.folder:
                about = {
                    "policy": job.method.name,
                    "seed": job.seed,
                    "tuning": job.tuning,
                    **job.setup.describe(),
                }
                files.write(self.folder / f"{self.key(job)}.json", json.dumps({**about, **outcome}))
            self.progress.update(task, done, len(todo))
        return [self.known[self.key(job)] for job in jobs]

    def _work(self, job: Job) -> float:
        """In plain training steps; scoring a candidate costs about a third of training on it."""
        return job.setup.steps(len(self.data.train)) * (1 + job.method.scored / 3)

    def estimate_seconds(self, jobs: Sequence[Job]) -> float:
        """From a few timed steps."""
        setup = self.setup.changed(lr=1e-9)
        with threads(1):
            probe = Training(setup, self.pool.shared[0], UNIFORM, seed=0, steps=2 * PROBE_STEPS)
            probe.run_to(PROBE_STEPS)
            start = clock(setup.device)
            probe.run_to(probe.steps)
        step_seconds = (clock(setup.device) - start) / PROBE_STEPS
        testing = len(self.pool.shared[1]) / setup.recipe.batch_size
        return step_seconds * sum(self._work(job) + testing / 3 for job in jobs) / self.pool.count
