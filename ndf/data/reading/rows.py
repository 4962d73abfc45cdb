"""One split as named columns, whatever it was read from, and the layout that other files must match."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ndf.errors import NdfError

LISTED = 20
ENOUGH = 20  # In fewer rows than this, a pattern may be chance.
LABEL_NAMES = ("label", "labels", "target", "targets", "class", "y")
TEXT_NAMES = ("text", "texts", "sentence", "review", "message", "content", "body", "tweet", "document")

Say = Callable[[str], None]  # It takes a note for the user.
Column = Any  # It is a pyarrow array or, for images, a numpy array of pixels, paths or encoded bytes.


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How to read a file. It starts as the user's options, and training fills in the rest."""

    label: str | None = None
    inputs: Sequence[str] = ()
    header: bool | None = None
    decimal: str | None = None
    encoding: str | None = None
    unlabelled: Sequence[str] | None = None  # These labels mean that a row has none.
    separator: str | None = None
    columns: Sequence[str] = ()  # A training file with no header had these columns, in this order.


@dataclass(frozen=True, kw_only=True)
class Rows:
    where: str
    columns: Mapping[str, Column]
    names: np.ndarray  # The user finds each row by its line, its row number or its file name.
    unit: str = "row"
    classes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # Some sources list them.
    header: bool | None = None
    separator: str | None = None
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: np.ndarray) -> "Rows":
        """Return these rows, whose numbers must be in rising order."""
        if len(rows) == len(self):
            return self
        columns = {
            name: column[rows] if is_images(column) else column.take(rows)
            for name, column in self.columns.items()
        }
        return replace(self, columns=columns, names=self.names[rows])

    def at(self, row: int | np.integer) -> str:
        return f"{self.where}, {self.unit} {self.names[row]}"

    def find(self, name: str) -> str | None:
        """Return the column's own spelling of `name`, if there is such a column."""
        if name in self.columns:
            return name
        return next((own for own in self.columns if plain(own) == plain(name)), None)

    def need(self, name: str) -> str:
        if (found := self.find(name)) is None:
            raise NdfError(f"{self.where} has no column {name!r}; it has {self.listing()}")
        return found

    def listing(self) -> str:
        """List the columns. Those that have only numbers for names are shown with their first values."""
        if self.header is False:
            return listed(f"{name} ({str(column[0])[:20]!r})" for name, column in self.columns.items())
        return listed(self.columns)


def silent(note: str) -> None:
    """Discard a note."""


def is_images(column: Column) -> bool:
    return isinstance(column, np.ndarray)


def plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


def listed(items: Iterable[Any], limit: int = LISTED) -> str:
    """Join the items on one short line. The last item always stays, since a label is often there."""
    words = [" ".join(str(item).split()) for item in items]
    if len(words) > limit:
        words[limit - 2 : -1] = [f"{len(words) - limit + 1:,} more"]
    return ", ".join(words)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
