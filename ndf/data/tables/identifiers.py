"""Recognising columns that only say which row, or whose row, this is."""

import re
from collections.abc import Iterable

import numpy as np

from ndf.data.reading import cells
from ndf.data.reading.rows import ENOUGH, Rows, is_images, plain

# A column with one of these names identifies something even if its values repeat.
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|pid|uid|uuid|guid|mrn)($|[\W_]))|[a-z]I[Dd]$")
PEOPLE = "patient|participant|subj|speaker|respondent"
# Alone, these words can also name a category, as a `device` that is a phone or a tablet does.
OWNERS = "subject|person|user|customer|client|student|employee|account|session|device|case|animal"
OWNER_NAME = re.compile(rf"({PEOPLE}|{OWNERS}|pat|pt) ?(id|no\.?|nr|nbr|num|number|code|key|#)$")
# These names also occur on real inputs ("uv index"), so they count only if the values hardly repeat.
SERIAL_NAME = re.compile(r"(^|\W)((idx|index|key|row|unnamed)($|\W)|(no|nr|ref|serial|sample|number)\.?$)")
CODE = r"^(\D{1,12}\d{3,}|[[:xdigit:]-]{16,}|\S+@\S+)$"  # This matches P0042, hashes and email addresses.
FEWEST_IDS = 10  # A column such as `region_id` with fewer values is a category.


def is_owner(rows: Rows, name: str) -> bool:
    """Tell whether the column is named for whose row this is, however few the owners are."""
    column, words = rows.columns[name], plain(name)
    numbered, bare = OWNER_NAME.match(words), re.fullmatch(f"({PEOPLE}|{OWNERS})( ?name)?", words)
    if not (numbered or bare) or cells.kind_of(column) in ("date", "other"):
        return False
    some = cells.sample(column)
    if cells.kind_of(column) == "number" and cells.has_fractions(some):
        return False
    if numbered or len(some) <= 2:  # A `patient` with two values says whether this is one.
        return bool(numbered)
    is_person = re.match(f"{PEOPLE}|subject$|person|user|customer|client|student|employee", words)
    coded = cells.matches(some, r"^\S*\d\S*$").all()
    if is_person:
        return bool(re.match(PEOPLE, words) or coded or len(some) >= FEWEST_IDS)
    return bool(coded and len(some) >= FEWEST_IDS)


def is_identifier(rows: Rows, name: str) -> bool:
    column, size = rows.columns[name], len(rows)
    kind, some = cells.kind_of(column), cells.sample(column)
    if kind in ("date", "other") or not len(some) or (kind == "number" and cells.has_fractions(some)):
        return False
    values = cells.distinct(column)[0]
    unique = len(values) > 0.9 * size
    if is_owner(rows, name):
        return True
    named = ID_NAME.search(name)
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


def determines(codes: np.ndarray, labels: np.ndarray) -> bool:
    """Tell whether rows with the same code always have the same label."""
    paired = np.zeros(codes.max() + 1, int)
    paired[codes] = labels
    return bool((paired[codes] == labels).all())


def shared_identifiers(rows: Rows, names: list[str], labels: np.ndarray) -> dict[str, np.ndarray]:
    """Number the rows by each id that rows can share, with the finest id first. Blank ids all differ."""
    found, classes = {}, labels.max() + 1
    for name in names:
        if not is_images(rows.columns[name]) and is_identifier(rows, name):
            values, codes = cells.distinct(rows.columns[name])
            blank, owner = cells.is_missing(values)[codes], is_owner(rows, name)
            # With about one value for each class, it numbers the classes and must not group the rows.
            if len(values) < (classes + 1 if owner else 2 * classes) and determines(codes, labels):
                continue
            if owner or np.bincount(codes[~blank], minlength=1).max() > 1:
                found[name] = np.where(blank, -1 - np.arange(len(rows)), codes)
    return dict(sorted(found.items(), key=lambda pair: -len(np.unique(pair[1]))))


def id_values(rows: Rows, names: Iterable[str]) -> dict[str, list[str]]:
    """List the ids in those of the named columns that the rows have."""
    found = {}
    for name in names:
        if (own := rows.find(name)) and cells.kind_of(rows.columns[own]) != "other":
            values = cells.distinct(rows.columns[own])[0]
            found[name] = [v.removesuffix(".0") for v in values.filter(~cells.is_missing(values)).to_pylist()]
    return found
