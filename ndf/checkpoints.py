"""Unfinished work on disk: plain values and tensors, which load without running any code."""

import io
import json
import pickle
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ndf import files
from ndf.errors import NdfError
from ndf.stateful import require_keys

LEAST_GAP = 2.0  # Checkpoints are at least this many seconds apart.
GAP_IN_SAVES = 50  # The gap is also this many times as long as a save, so saving takes at most 2% of a run.


def write(path: Path, state: Any) -> None:
    torch.save(state, buffer := io.BytesIO())
    files.write(path, buffer.getvalue())


def read(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError):
        raise NdfError(f"{path} is damaged; pass --overwrite, without --resume, to start again") from None


class Checkpoint:
    """A file of unfinished work and the settings that it began with. With no path, nothing is kept."""

    def __init__(self, path: Path | None, settings: dict[str, Any], what: str) -> None:
        self.path, self.settings, self.what = path, settings, what
        self.due = 0.0

    def load(self, resume: bool, overwrite: bool) -> Any:
        """Return the state to continue from, or None for a new start."""
        if self.path is None or not self.path.exists() or (overwrite and not resume):
            return None
        if not resume:
            raise NdfError(f"{self.what} was interrupted; pass --resume to continue it, or --overwrite")
        saved = read(self.path)
        require_keys(saved, ("settings", "state"))
        self.require_same(saved["settings"])
        return saved["state"]

    def require_same(self, earlier: Mapping[str, Any]) -> None:
        require_same(earlier, self.settings, self.what)

    def save_if_due(self, state: Callable[[], Any]) -> None:
        if self.path and (start := time.monotonic()) >= self.due:
            write(self.path, {"settings": self.settings, "state": state()})
            end = time.monotonic()
            self.due = end + max(LEAST_GAP, GAP_IN_SAVES * (end - start))

    def discard(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)

    @contextmanager
    def discarded_on(self, failure: type[Exception]) -> Iterator[None]:
        """Work that failed in this way would only fail again, so there is nothing to resume."""
        try:
            yield
        except failure:
            self.discard()
            raise


def require_same(saved: Mapping[str, Any], given: Mapping[str, Any], what: str) -> None:
    """Name a setting that differs. Plain ones come first, since they may explain a changed fingerprint."""
    plain = json.loads(json.dumps(given))
    for name in sorted(plain, key=lambda name: name.endswith("_fingerprint")):
        before, now = json.loads(json.dumps(saved.get(name))), plain[name]
        if isinstance(before, dict) and isinstance(now, dict):
            require_same(before, now, what)
        elif before != now:
            shown = name.removesuffix("_fingerprint").replace("_", " ")
            change = "differs" if name.endswith("_fingerprint") else f"was {before}, and is now {now}"
            raise NdfError(f"cannot resume {what}: its {shown} {change}")
