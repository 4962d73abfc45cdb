"""Independent trainings on every core. Each runs on one thread, so results do not depend on the count."""

# A new worker imports this module while its parent waits, so torch must load later, or they start one by one.
from __future__ import annotations

__lazy_modules__ = ["torch", "ndf.devices"]

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from types import TracebackType
from typing import Any

import cloudpickle
import loky
import torch

from ndf.devices import threads
from ndf.errors import NdfError, require_positive

# loky restarts a worker, with a warning, once it has grown by 300 MB; one ordinary job can do that.
ENVIRONMENT = {"LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}

_shared: Any = None  # In a worker, this holds what every job needs. It is sent only once.


def _start(pickled: bytearray, parent: int) -> None:
    global _shared
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C, and ends its workers.

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    _shared = cloudpickle.loads(pickled)
    pickled.clear()  # The process keeps its arguments for as long as it lives.
    torch.set_num_threads(1)


def _call[Job, Result](work: Callable[[Any, Job], Result], job: Job) -> Result:
    return work(_shared, job)


def worker_count(asked: int | None, device: torch.device, most: int) -> int:
    """One a core, by default; an accelerator is used from this process alone."""
    require_positive(workers=asked)
    return min(asked or loky.cpu_count(only_physical_cores=True), most) if device.type == "cpu" else 1


class Workers:
    def __init__(self, count: int, shared: Any) -> None:
        self.count, self.shared = count, shared
        self.pool = None
        if count > 1:
            arguments = bytearray(cloudpickle.dumps(shared)), os.getpid()
            self.pool = loky.ProcessPoolExecutor(
                count, initializer=_start, initargs=arguments, env=ENVIRONMENT
            )

    def finished[Job, Result](
        self, work: Callable[[Any, Job], Result], jobs: Sequence[Job]
    ) -> Iterator[tuple[int, Result]]:
        """Each job's position and its result `work(shared, job)`, as they finish."""
        if self.pool is None:
            for position, job in enumerate(jobs):
                with threads(1):
                    result = work(self.shared, job)
                yield position, result
            return
        try:
            futures = {self.pool.submit(_call, work, job): position for position, job in enumerate(jobs)}
            for future in as_completed(futures):
                yield futures[future], future.result()
        except BrokenExecutor:
            raise NdfError("a worker process died, perhaps out of memory; try fewer --workers") from None

    def __enter__(self) -> Workers:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self.pool:
            self.pool.shutdown(kill_workers=error is not None)
