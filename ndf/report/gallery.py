"""Showing training examples on a page: images as pictures, texts as quotes, and table rows as a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ndf.data.dataset import Data
from ndf.data.reading.rows import Rows
from ndf.report.page import Example, Section, inline_picture
from ndf.report.tables import Table

EXCERPT, CELL = 320, 40  # A text and a table's cell are cut to this many characters.
MOST_COLUMNS = 30

Remarks = Mapping[str, Mapping[int, str]]  # by heading, then by row of the training split


def _cut(text: str, limit: int) -> str:
    return text[:limit] + "…" * (len(text) > limit)


@dataclass(frozen=True)
class Gallery:
    data: Data

    @cached_property
    def _names(self) -> Sequence[str | int]:
        return self.data.names()

    @cached_property
    def _given(self) -> Rows:
        return self.data.read_rows("train")

    def __call__(self, section: Section, title: str, remarks: Remarks) -> None:
        """Add the rows that the remarks are about, in their order."""
        if not (rows := list(next(iter(remarks.values())))):
            return
        facts = [
            {"label": self.data.classes[self.data.train.labels[row]]}
            | {heading: by_row[row] for heading, by_row in remarks.items()}
            for row in rows
        ]
        if self.data.encoder.kind != "table":
            section.galleries[title] = list(map(self._example, rows, facts))
            return
        lines = [
            [
                str(self._names[row]),
                *about.values(),
                *(_cut(cell, CELL) for cell in self._cells(row).values()),
            ]
            for row, about in zip(rows, facts, strict=True)
        ]
        section.records.append(Table(title, [self._given.unit, *facts[0], *self._cells(rows[0])], lines))

    def _cells(self, row: int) -> dict[str, str]:
        """Return a row's inputs as the user wrote them."""
        assert self.data.encoder.layout
        values: dict[str, Any] = {
            name: self._given.columns[name][row].as_py()
            for name in self.data.encoder.layout.inputs[:MOST_COLUMNS]
        }
        return {name: "" if value is None else str(value) for name, value in values.items()}

    def _example(self, row: int, facts: Mapping[str, str]) -> Example:
        name = self._names[row]
        text = self.data.encoder.kind == "text"
        lines = [
            name if isinstance(name, str) else f"{self._given.unit if text else 'row'} {name}",
            *(f"{key} {value}" for key, value in facts.items()),
        ]
        if text:
            return Example(", ".join(lines), text=_cut(" ".join(self._cells(row).values()), EXCERPT))
        picture = self.data.encoder.show(self.data.train.inputs[row])
        assert not isinstance(picture, str)
        return Example("\n".join(lines), image=inline_picture(picture))
