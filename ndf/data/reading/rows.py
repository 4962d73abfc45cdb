"""One split as named columns, whatever it was read from, and the layout that later files must match."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ndf.errors import NdfError

LISTED = 20
ENOUGH = 20  # rows; below this a pattern may be chance
LABEL_NAMES = ("label", "labels", "target", "targets", "class", "y")
TEXT_NAMES = ("text", "texts", "sentence", "review", "message", "content", "body", "tweet", "document")

Say = Callable[[str], None]  # takes a note for the user
Column = Any  # a pyarrow array; or, for images, a numpy array of pixels, paths or encoded bytes


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What is known about a file: the user's options at first, then all that training settled."""

    label: str | None = None
    inputs: Sequence[str] = ()
    header: bool | None = None
    decimal: str | None = None
    separator: str | None = None
    columns: Sequence[str] = ()  # all of them, in order, for a training file with no header


@dataclass(frozen=True, kw_only=True)
class Rows:
    where: str
    columns: Mapping[str, Column]
    names: np.ndarray  # how the user finds each row: a line, a row number or a file name
    unit: str = "row"
    classes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # where the source lists them
    header: bool | None = None
    separator: str | None = None
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: np.ndarray) -> "Rows":
        columns = {
            name: column[rows] if is_images(column) else column.take(rows)
            for name, column in self.columns.items()
        }
        return replace(self, columns=columns, names=self.names[rows])

    def at(self, row: int) -> str:
        return f"{self.where}, {self.unit} {self.names[row]}"

    def find(self, name: str) -> str | None:
        """The column's own spelling of `name`."""
        if name in self.columns:
            return name
        return next((own for own in self.columns if plain(own) == plain(name)), None)

    def need(self, name: str) -> str:
        if (found := self.find(name)) is None:
            raise NdfError(f"{self.where} has no column {name!r}; it has {self.listing()}")
        return found

    def listing(self) -> str:
        """Columns that have only numbers for names are told apart by their first values."""
        if self.header is False:
            return listed(f"{name} ({str(column[0])[:20]!r})" for name, column in self.columns.items())
        return listed(self.columns)


def is_images(column: Column) -> bool:
    return isinstance(column, np.ndarray)


def plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


def listed(items: Iterable[Any], limit: int = LISTED) -> str:
    """On one line, and short. The last item stays, since a label is often there."""
    words = [" ".join(str(item).split()) for item in items]
    if len(words) > limit:
        words[limit - 2 : -1] = [f"{len(words) - limit + 1:,} more"]
    return ", ".join(words)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
