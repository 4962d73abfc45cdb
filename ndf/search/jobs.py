"""Running a search's jobs on the workers and the ranks, and keeping their results for a resume.

A search is a function of its jobs' results. Resuming therefore replays it, with the kept results in place of
the work.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any

from ndf.checkpoints import Checkpoint
from ndf.progress import Progress
from ndf.ranks import Ranks
from ndf.training.workers import Workers


class Jobs:
    def __init__(
        self,
        workers: Workers,
        ranks: Ranks,
        checkpoint: Checkpoint,
        saved: dict[str, Any] | None,
        progress: Progress,
    ) -> None:
        self.workers, self.ranks, self.checkpoint, self.progress = workers, ranks, checkpoint, progress
        self.results: dict[int, Any] = saved["results"] if saved else {}
        self.began = time.perf_counter() - (saved["seconds"] if saved else 0.0)
        self.asked = 0
        self.save()

    @property
    def seconds(self) -> float:
        """The time spent so far, before an interruption too."""
        return time.perf_counter() - self.began

    def save(self) -> None:
        self.checkpoint.save_if_due(lambda: {"results": self.results, "seconds": self.seconds})

    def run(
        self, work: Callable[[Any, Any], Any], jobs: Sequence[Any], tick: Callable[[int], None] | None = None
    ) -> list[Any]:
        """Return `work(workers.shared, job)` for each job. Which process ran it makes no difference."""
        numbered, self.asked = dict(enumerate(jobs, self.asked)), self.asked + len(jobs)
        mine = [number for number in numbered if number not in self.results][
            self.ranks.rank :: self.ranks.count
        ]
        for place, result in self.workers.finished(work, [numbered[number] for number in mine]):
            self.results[mine[place]] = result
            self.save()
            if tick:
                tick(sum(number in self.results for number in numbered))
        for theirs in self.ranks.collect({number: self.results[number] for number in mine}):
            self.results |= theirs
        return [self.results[number] for number in numbered]
