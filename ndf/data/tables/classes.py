"""Reading a label column as class numbers."""

import re
from collections import Counter
from collections.abc import Sequence
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from ndf.data.reading import cells
from ndf.data.reading.rows import ENOUGH, Rows, Say, counted, is_images, listed, plain
from ndf.errors import NdfError

UNSEEN, UNLABELLED = -1, -2
SHEET_ERRORS = ("#value!", "#div/0!", "#ref!", "#name?", "#num!", "#null!")
MARKER_NUMBERS = ("-9", "-99", "-100", "-999", "-9999")
NEVER_CLASSES = ("", "?", "n/a", "#n/a", "nan", "null", "<na>", "\\n", *SHEET_ERRORS)
MAYBE_CLASSES = ("na", "n.a", "none", "-", "--", "---", "–", "—", ".", "-1", *MARKER_NUMBERS)


def _spelling(label: str) -> str:
    """Return what all ways to write a label share. Single letters keep their case, as in OCR data."""
    label = re.sub(r"^([-+]?\d+)[.,]0+$", r"\1", normalize("NFKC", label))
    return (label.casefold().removesuffix(".") or label) if len(label) > 1 else label


def _values(rows: Rows, column: str) -> tuple[list[str], np.ndarray]:
    """Return the distinct labels, and each row's index among them."""
    labels, names = rows.columns[column], rows.classes.get(column)
    if is_images(labels) or cells.kind_of(labels) == "other":
        raise NdfError(f"column {column!r} of {rows.where} does not hold one class for each row")
    distinct, codes = cells.distinct(labels)
    values = distinct.to_pylist()
    if names and cells.is_string(labels):
        return labels.unique().to_pylist(), codes
    if names:  # The source numbers its classes, and gives −1 to an unlabelled row.
        return [names[int(v)] if v.isdecimal() and int(v) < len(names) else "" for v in values], codes
    return values, codes


def _means_unlabelled(counts: Counter[str]) -> set[str]:
    """Judge which labels stand for "no label". `NA`, `None` and −1 can also be the names of classes."""
    spelled = {value: _spelling(value) for value in counts}
    absent = {value for value in counts if spelled[value] in NEVER_CLASSES}
    real = [value for value in counts if spelled[value] not in NEVER_CLASSES + MAYBE_CLASSES]
    if len(real) < 2:
        return absent
    numbers = cells.are_numbers(pa.array(real)).all()
    closed_set = numbers or all(spelled[value] in cells.BOOLEANS for value in real)
    typical = np.median([counts[value] for value in real])
    for value in counts.keys() - absent - {*real}:
        rare = counts[value] < typical / 4
        if spelled[value] == "-1":  # It is a class on a scale such as −1, 0, 1 or −2 to 2.
            scale = {spelled[other] for other in real}
            missing = not any(other.startswith("-") for other in scale) and (rare or scale != {"0", "1"})
        elif spelled[value] in MARKER_NUMBERS:  # It is a class on a scale such as −100, 0, 100.
            missing = not any(spelled[o].startswith("-") or f"-{spelled[o]}" == spelled[value] for o in real)
        elif spelled[value] == "none" or (spelled[value] == "na" and all(map(str.isupper, real))):
            missing = closed_set  # None is a class beside Mild and Severe, and NA is one beside EU.
        else:
            missing = closed_set or rare
        if missing:
            absent.add(value)
    return absent


def _require_classes(rows: Rows, column: str, counts: Counter[str], chosen: bool, say: Say) -> None:
    """Refuse a column of measurements or of free text. Doubtful whole numbers pass if the user chose them."""
    values, singles = pa.array(list(counts)), sum(count == 1 for count in counts.values())
    continuous = False
    if cells.kind_of(values) == "number":
        if cells.has_fractions(values):
            continuous = len(counts) > ENOUGH or singles > max(5, len(counts) / 2)
        elif len(counts) > ENOUGH:  # Class numbers count up from 0 or 1, or else each has many rows.
            numbers = cells.numbers(values, ".", "")[0]
            numbered, thin = numbers.max() <= 1.1 * len(counts), counts.total() < 10 * len(counts)
            continuous = not numbered and (singles > len(counts) / 10 or thin)
            doubtful = not numbered or numbers.min() > 1 or (thin and singles > len(counts) / 20)
            if doubtful and not continuous and plain(column) not in ("label", "labels", "class"):
                spread = (
                    f"{len(counts):,} whole numbers from {np.nanmin(numbers):g} to {np.nanmax(numbers):g}"
                )
                if not chosen:
                    raise NdfError(
                        f"the target {column!r} of {rows.where} is continuous, it seems, with {spread}; "
                        f"ndf trains classifiers, so bin it, or pass --label {column} if they are classes"
                    )
                say(f"Read {spread} in {column} as unordered classes; bin them if they are measurements.")
    if continuous or len(counts) > max(ENOUGH, counts.total() / 2):
        cause = "is continuous" if continuous else "does not hold classes"
        raise NdfError(
            f"the target {column!r} of {rows.where} {cause}, with {len(counts):,} different values in "
            f"{counts.total():,} rows; ndf trains classifiers, so bin it or pass --label: {rows.listing()}"
        )


def training_labels(
    rows: Rows, column: str, unlabelled: Sequence[str] | None, say: Say, chosen: bool = False
) -> tuple[list[str], np.ndarray]:
    """Return the class names, and each row's class number or UNLABELLED."""
    values, codes = _values(rows, column)
    counts: Counter[str] = Counter()
    for value, count in zip(values, np.bincount(codes).tolist(), strict=True):
        counts[value] += count
    classes = list(rows.classes.get(column, ()))
    absent = (
        _marked(values, unlabelled or ()) if classes or unlabelled is not None else _means_unlabelled(counts)
    )
    counts = Counter({value: count for value, count in counts.items() if value not in absent})
    if not counts:
        raise NdfError(f"no row of {rows.where} has a label in column {column!r}")
    if not classes:
        _require_classes(rows, column, counts, chosen, say)
        spellings: dict[str, list[str]] = {}
        booleans = all(_spelling(value) in cells.BOOLEANS for value in counts)
        for value, _ in counts.most_common():
            key = _spelling(value)
            spellings.setdefault(cells.BOOLEANS[key] if booleans and len(counts) > 2 else key, []).append(
                value
            )
        for ways in spellings.values():
            if len(ways) > 1:
                say(f"Read the labels {listed(map(repr, ways))} as one class.")
        if all(re.fullmatch(r"[-+]?\d+([.,]\d+)?", _spelling(ways[0])) for ways in spellings.values()):
            classes = sorted(spellings, key=lambda key: float(key.replace(",", ".")))
        else:
            classes = sorted(ways[0] for ways in spellings.values())
    numbers = np.where([value in absent for value in values], UNLABELLED, class_numbers(values, classes))
    if len(set(numbers) - {UNLABELLED}) == 1:
        raise NdfError(f"{rows.where} has only one class, {classes[numbers.max()]!r}")
    if len(gaps := np.flatnonzero(numbers[codes] == UNLABELLED)):
        say(
            f"Left out {counted(len(gaps), 'unlabelled row')} ({listed(map(repr, sorted(absent)), 5)}), "
            f"the first at {rows.at(gaps[0])}; --unlabelled says which values mean no label."
        )
    return classes, numbers[codes]


def _marked(values: Sequence[str], markers: Sequence[str]) -> set[str]:
    spellings = {"", *map(_spelling, markers)}
    return {value for value in values if _spelling(value) in spellings}


def class_numbers(values: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """Look up each value by its exact name, then more loosely. A value that is no class gets UNSEEN."""

    def loose(label: str) -> str:
        return cells.BOOLEANS.get(_spelling(label), _spelling(label).casefold())

    exact = {_spelling(name): i for i, name in enumerate(classes)} | {c: i for i, c in enumerate(classes)}
    similar = {loose(name): i for i, name in enumerate(classes)}
    if len(similar) < len(classes):
        similar = {}
    return np.array([exact.get(v, exact.get(_spelling(v), similar.get(loose(v), UNSEEN))) for v in values])


def matching_labels(
    rows: Rows, column: str, classes: Sequence[str], unlabelled: Sequence[str] | None, say: Say
) -> np.ndarray:
    """Return the class numbers of another file's rows. If it has none of the classes, all are UNLABELLED."""
    values, codes = _values(rows, column)
    numbers = class_numbers(values, classes)
    absent = _marked(values, NEVER_CLASSES + MAYBE_CLASSES if unlabelled is None else unlabelled)
    numbers[(numbers == UNSEEN) & [value in absent for value in values]] = UNLABELLED
    if unseen := [repr(value) for value, number in zip(values, numbers, strict=True) if number == UNSEEN]:
        if numbers.max() < 0:
            say(f"Training had none of the labels in {rows.where}: {listed(unseen, 5)}.")
            return np.full(len(rows), UNLABELLED)
        count = counted(int((numbers[codes] == UNSEEN).sum()), "example")
        say(
            f"Training never had the label {listed(unseen, 5)}, "
            f"so {count} in {rows.where} will count as wrong."
        )
    return numbers[codes]
