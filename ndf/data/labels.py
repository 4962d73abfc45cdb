"""Other training labels: made wrong on purpose, or read from a file."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from ndf import seeds
from ndf.errors import NdfError

SEPARATORS = ",;\t|"


def with_noise(labels: Tensor, share: float, classes: int) -> Tensor:
    """Give exactly that share of the rows another class. The same rows on every call."""
    random = seeds.generator(0, "label noise")
    rows = torch.randperm(len(labels), generator=random)[: round(share * len(labels))]
    noisy = labels.clone()
    noisy[rows] = (labels[rows] + torch.randint(1, classes, rows.shape, generator=random)) % classes
    return noisy


def read_labels(spec: str, size: int, classes: Sequence[str]) -> Tensor:
    """One label for each training row, in order, from FILE:COLUMN. Class names or class numbers."""
    name, _, column = spec.rpartition(":")
    if not name or not column:
        raise NdfError(f"--labels takes FILE:COLUMN, not {spec!r}")
    cells = _read_column(Path(name).expanduser(), column)
    if len(cells) != size:
        raise NdfError(f"{name} has {len(cells):,} labels, but the training split has {size:,} rows")

    names = {label.casefold(): i for i, label in enumerate(classes)} | {c: i for i, c in enumerate(classes)}
    numbers = {str(i): i for i in range(len(classes))}
    values = [value if value in names else re.sub(r"^(\d+)[.,]0+$", r"\1", value) for _, value in cells]
    # One reading for the whole column: classes named 1 to 5 must not be read half as numbers.
    readings = [
        [table.get(value, table.get(value.casefold())) for value in values] for table in (names, numbers)
    ]
    labels = min(readings, key=lambda reading: reading.count(None))
    if None in labels:
        line, value = cells[labels.index(None)]
        raise NdfError(
            f"{name}, line {line}: {value!r} is not a class; "
            f"use the class names, or the numbers 0 to {len(classes) - 1}"
        )
    return torch.tensor(labels)


def _read_column(path: Path, column: str) -> list[tuple[int, str]]:
    """The (line number, cell) pairs under the first row that names the column; empty rows are skipped."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise NdfError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise NdfError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    for start, line in enumerate(lines):
        for separator in SEPARATORS:
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            places = [i for i, cell in enumerate(header) if cell.strip().casefold() == column.casefold()]
            if len(places) > 1:
                raise NdfError(f"{path} has more than one column named {column!r}")
            if places:
                rows = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True)
                return [
                    (start + 1 + rows.line_num, "".join(row[places[0] : places[0] + 1]).strip())
                    for row in rows
                    if "".join(row).strip()
                ]
    raise NdfError(f"{path} has no column {column!r}; it starts with {''.join(lines[:1])[:80]!r}")
