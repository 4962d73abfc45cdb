"""Refusing data that cannot fit in memory, before time is spent on it."""

from contextlib import suppress
from pathlib import Path

import psutil

from ndf.errors import NdfError

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
COPIES = 3  # Loading holds the source, its decoded form and the cache's copy at once.
TEXT_COPIES = 8  # Parsing text holds more.


def capacity() -> float:
    limits = [psutil.virtual_memory().total]
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def require_room(where: object, size: int, copies: int = COPIES) -> None:
    if copies * size > (room := capacity()):
        raise NdfError(
            f"{where} does not fit in memory: it is {amount(size)}, loading takes about "
            f"{amount(copies * size)}, and this machine has {amount(room)}; use a sample of it, "
            "or call ndf.select in your own training loop, which reads examples lazily"
        )


def amount(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
