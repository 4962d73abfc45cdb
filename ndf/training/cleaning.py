"""What happens to the labels before training: trusted rows, and then a screen or a label policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ndf.data.dataset import Data
from ndf.data.dev import with_trusted
from ndf.data.trusted import Trusted
from ndf.errors import NdfError
from ndf.labels.cleaning import clean_data, require_applicable
from ndf.labels.embeddings import model_name, screen_data
from ndf.progress import Progress
from ndf.selectors.methods import Method


@dataclass(frozen=True)
class Cleaning:
    data: Data  # The trusted rows are in it. It keeps ndf's own encoding, whatever the learner reads.
    trusted: Trusted
    screener: str | None

    @classmethod
    def checked(
        cls,
        data: Data,
        methods: Sequence[Method],
        dev: str | Path | None,
        screen: str | Path | None,
        progress: Progress,
    ) -> "Cleaning":
        """Refuse what does not fit, before any long work."""
        screener = None if screen is None else model_name(screen, data)
        trusted = Trusted.none(data.train.labels)
        if dev is not None:
            data, trusted = with_trusted(data, dev, progress.say)
        elif data.read_validation and any(m.cleaner and m.cleaner.similarity is not None for m in methods):
            progress.say(
                "The policy needs trusted rows, so it takes the validation split; --dev names others."
            )
            data, trusted = with_trusted(data, data.read_validation(), progress.say)
        for method in methods:
            if method.cleaner and screener:
                raise NdfError(f"{method.name} already decides which labels to trust; leave out --screen")
            if method.cleaner:
                require_applicable(method.cleaner, data, trusted)
            method.require_fit(len(data.classes))
        return cls(data, trusted, screener)

    def describe(self) -> dict[str, Any]:
        count = len(self.trusted.rows)
        return {"screen": self.screener} | ({"trusted_rows": count} if count else {})

    def applied(
        self, methods: Sequence[Method], device: torch.device, progress: Progress, one_thread: bool = False
    ) -> list[Method]:
        """With `one_thread`, the time of all threads is charged, to stand beside runs that have one."""
        if self.screener:
            found = screen_data(self.data, self.screener, device, progress, one_thread)
            found.keep |= self.trusted.labels >= 0
            return [method.after(found) for method in methods]
        return [
            method.after(clean_data(self.data, self.trusted, method.cleaner, device, progress, one_thread))
            if method.cleaner
            else method
            for method in methods
        ]
