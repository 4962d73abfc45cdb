"""What policies of every file format have in common."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

from torch import Tensor

from ndf import files
from ndf.errors import NdfError

MODES = {"filter": "a filter", "order": "an ordering", "reorder": "a pure reordering"}
FLOORS = {"remembered": 0.05, "fresh": 0.1}  # A fresh candidate costs a forward pass, so fewer are dropped.
MIN_FLOOR = 0.01
MAX_CLASSES = 100_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Policy:
    version: ClassVar[int]  # This is the version of the file format.

    mode: str
    signal: str
    classes: int | None  # This is None unless a feature has one value for each class.
    floor: float  # A filter keeps every example with at least this chance. 1 means plain training.
    weights: Tensor
    about: dict[str, Any] = field(default_factory=dict)  # This says what it was learned on, and how it did.

    @property
    def keeps_everything(self) -> bool:
        return self.floor == 1

    def converted(self, mode: str, signal: str) -> Self:
        """The same weights give about the same rates in every mode, and under either signal."""
        return replace(
            self, mode=mode, signal=signal, floor=self.floor if signal == self.signal else FLOORS[signal]
        )

    def require_fit(self, classes: int) -> None:
        if self.classes not in (None, classes):
            raise NdfError(
                f"this policy does not fit: its features are for {self.classes} classes and the data has "
                f"{classes}; train one on this data, or use one from --algorithm es"
            )

    def settings(self) -> dict[str, Any]:
        """Return everything but the weights that decides its behaviour, as JSON would hold it."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        del values["weights"], values["about"]
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}

    def fingerprint(self) -> str:
        """This is equal for policies that behave alike, whatever their names and histories."""
        return files.digest([self.settings(), self.weights.tolist()])

    def checks(self) -> dict[str, bool]:
        """Say which fields are valid. The values come from a file, so they may be of any type."""
        return {
            "mode": self.mode in list(MODES),
            "signal": self.signal in list(FLOORS),
            "classes": self.classes is None
            or (type(self.classes) is int and 2 <= self.classes <= MAX_CLASSES),
            "floor": isinstance(self.floor, int | float) and MIN_FLOOR <= self.floor <= 1,
            "about": isinstance(self.about, dict),
        }

    @property
    def weight_count(self) -> int:
        raise NotImplementedError
