"""Recognising columns that only say which row, or whose row, this is."""

import re
from collections.abc import Iterator

import numpy as np

from ndf.data.reading import cells
from ndf.data.reading.rows import ENOUGH, Rows, is_images, plain

# A column with one of these names identifies something even if its values repeat.
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|pid|uid|uuid|guid|mrn)($|[\W_]))|[a-z]I[Dd]$")
OWNER_NAME = re.compile(
    r"(patient|subject|participant|person|user|customer|client|account|session|speaker|student|device)"
    r" ?(id|no\.?|nr|nbr|num|number|code|key)?$"
)
# These names also occur on real inputs ("uv index"), so they count only if the values hardly repeat.
SERIAL_NAME = re.compile(r"(^|\W)((idx|index|key|row|unnamed)($|\W)|(no|nr|ref|serial|sample|number)\.?$)")
CODE = r"^(\D{1,12}\d{3,}|[[:xdigit:]-]{16,}|\S+@\S+)$"  # This matches P0042, hashes and email addresses.
FEWEST_IDS = 10  # A column such as `region_id` with fewer values is a category.


def is_identifier(rows: Rows, name: str) -> bool:
    column, size = rows.columns[name], len(rows)
    kind, some = cells.kind_of(column), cells.sample(column)
    if kind in ("date", "other") or not len(some) or (kind == "number" and cells.has_fractions(some)):
        return False
    values = cells.distinct(column)[0]
    unique = len(values) > 0.9 * size
    named = ID_NAME.search(name) or (OWNER_NAME.match(plain(name)) and cells.matches(some, r"\d").all())
    if (named and (unique or len(values) >= FEWEST_IDS)) or (unique and SERIAL_NAME.search(plain(name))):
        return True
    if size < ENOUGH:
        return False
    if kind == "string":
        return len(values) > (max(ENOUGH, size / 20) if cells.matches(some, CODE).all() else size / 2)
    if not cells.matches(values, r"^\d{1,18}([.,]0+)?$").all():
        return False
    numbers = cells.numbers(values, ".", "")[0]
    if unique and (np.ptp(numbers) < 2 * size or (np.diff(numbers) > 0).all()):
        return True  # The numbers count the rows.
    # With no header to go by, long unrounded numbers are codes if they come first or are all equally long.
    long = (numbers >= 1e5).mean() > 0.75 and (numbers % 10 == 0).mean() < 0.5 and len(values) > size / 20
    same_length = numbers.min() >= 1e6 and np.ptp(np.floor(np.log10(numbers))) == 0
    return bool(rows.header is False and long and (same_length or name == next(iter(rows.columns))))


def repeated_identifiers(rows: Rows, names: list[str], classes: int) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each identifier that several rows share, with a number for each row. Blank ids all differ."""
    for name in names:
        if not is_images(rows.columns[name]) and is_identifier(rows, name):
            values, codes = cells.distinct(rows.columns[name])
            blank = cells.is_missing(values)[codes]
            # With about one value for each class, it numbers the classes and must not group the rows.
            if len(values) >= 2 * classes and np.bincount(codes[~blank], minlength=1).max() > 1:
                yield name, np.where(blank, -1 - np.arange(len(rows)), codes)
