"""Finding where a delimited file's table starts, and whether its first row names the columns."""

from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ndf.data.reading import cells
from ndf.data.reading.rows import ENOUGH, LABEL_NAMES, TEXT_NAMES, Column, plain
from ndf.errors import NdfError

LONGEST_NAME = 60
USUAL_NAMES = (*LABEL_NAMES, *TEXT_NAMES)

Head = list[tuple[int, list[str]]]  # It holds the first non-blank rows, each with its line index.


def usual_width(head: Head) -> tuple[int, int]:
    """Return the commonest number of cells in a row, and how many rows have it."""
    widths = Counter(len(row) for _, row in head)
    return max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))


def first_row(head: Head, known: set[str]) -> int:
    """Find the table's first row. A title above it has another width, or is padded with empty cells."""
    width = usual_width(head)[0]
    filled = [sum(map(bool, row)) for _, row in head]
    for place, (_, row) in enumerate(head):
        if known & set(map(plain, row)) and (len(row) == width or filled[place] > 1):
            return place
    firsts = Counter(row[0] for _, row in head)
    for place, (_, row) in enumerate(head):
        sparse = filled[place] <= 2 and not any(row[filled[place] :]) and filled[place] < np.median(filled)
        worded = firsts[row[0]] == 1 and not cells.are_numbers(pa.array(row[:1]))[0]
        padded = sparse and worded and (filled[place] == 1 or _is_named(head[place + 1 : place + 5], width))
        if len(row) == width and not padded:
            return place
    return 0


def _is_named(head: Head, width: int) -> bool:
    """Tell whether one of these rows is all words, above a row with a number."""
    numeric = [cells.are_numbers(pa.array(row)).any() for _, row in head if len(row) == width]
    return False in numeric and bool(numeric[-1])


def has_header(top: list[str], columns: list[Column], path: Path) -> bool:
    """Tell whether `top` differs from the cells under it, as a word above numbers does."""
    first = pa.array(top)
    valued = cells.are_numbers(first) | cells.are_dates(first)
    numbered = top[not top[0] :]  # pandas names columns 0, 1, 2, perhaps after an unnamed index.
    counting = len(numbered) > 2 and numbered == list(map(str, range(len(numbered))))
    copies = len(repeats_of(top, columns)) or 1  # Files that were joined repeat their header.
    named = recurs = measured = prose = False
    for cell, column, value, missing in zip(top, columns, valued, cells.is_missing(first), strict=True):
        if value or missing:
            measured |= bool(value)
            continue
        count = pc.sum(pc.equal(column, cell)).as_py()
        if count <= copies and (plain(cell) in USUAL_NAMES or cells.kind_of(column[1:]) != "string"):
            named = True
        elif count > 1:
            recurs = True
        else:
            prose |= len(cell) > LONGEST_NAME and pc.mean(pc.utf8_length(column)).as_py() > LONGEST_NAME / 2
    if counting or (named and not (recurs and measured)):
        return True
    if not named:
        if recurs or prose:
            return False
        if not measured:
            return True
        worded = [column[1:] for column, value in zip(columns, valued, strict=True) if not value]
        if all(pc.count_distinct(c).as_py() > len(c) / 2 or cells.kind_of(c) != "string" for c in worded):
            return False  # The row has numbers, perhaps beside texts that are all different.
    raise NdfError(f"{path}: the first row could be a header or an example; pass --header or --no-header")


def starts_with_names(top: list[str], columns: list[Column]) -> bool:
    """Tell whether `top` was a title with as many cells as the real header under it."""
    row = [column[0].as_py() for column in columns]
    if set(LABEL_NAMES) & set(map(plain, top)) or len(columns[0]) < ENOUGH or not all(row):
        return False
    unique = all(not pc.any(pc.equal(c[1:], cell)).as_py() for cell, c in zip(row, columns, strict=True))
    if not unique or cells.are_numbers(pa.array(row)).any():
        return False
    return any(cells.kind_of(c) != "string" for c in columns) or bool({*USUAL_NAMES} & {*map(plain, row)})


def repeats_of(top: list[str], columns: list[Column]) -> np.ndarray:
    rows = np.flatnonzero(pc.equal(columns[0], top[0])) if len(columns) > 1 else np.empty(0, int)
    for name, column in zip(top, columns, strict=False):
        rows = rows[pc.equal(column.take(rows), name).to_numpy(zero_copy_only=False)]
    return rows
