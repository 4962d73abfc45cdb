"""Labels to class numbers; and other training labels, made wrong on purpose or read from a file."""

import re
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

import numpy as np
import torch
from torch import Tensor

from ndf import seeds
from ndf.data.reading import cells
from ndf.data.reading.delimited import read_delimited
from ndf.data.reading.rows import ENOUGH, Layout, Rows, Say, counted, is_images, listed
from ndf.errors import NdfError

UNSEEN, UNLABELLED = -1, -2


def with_noise(labels: Tensor, share: float, classes: int) -> Tensor:
    """Give exactly that share of the rows another class. The same rows on every call."""
    random = seeds.generator(0, "label noise")
    rows = torch.randperm(len(labels), generator=random)[: round(share * len(labels))]
    noisy = labels.clone()
    noisy[rows] = (labels[rows] + torch.randint(1, classes, rows.shape, generator=random)) % classes
    return noisy


def spelling(label: str) -> str:
    """What the ways to write one label share. Single letters keep their case: they may be characters."""
    label = re.sub(r"^([-+]?\d+)[.,]0+$", r"\1", normalize("NFKC", label))
    return (label.casefold().removesuffix(".") or label) if len(label) > 1 else label


def _values(rows: Rows, column: str) -> tuple[list[str], np.ndarray]:
    """The distinct labels, with "" for a missing one, and each row's place among them."""
    labels, names = rows.columns[column], rows.classes.get(column)
    if is_images(labels) or cells.kind_of(labels) == "other":
        raise NdfError(f"column {column!r} of {rows.where} does not hold one class for each row")
    distinct, places = cells.distinct(labels)
    values = distinct.to_pylist()
    if names and cells.is_string(labels):
        return labels.unique().to_pylist(), places
    if names:  # −1 marks "unlabelled"
        return [names[int(v)] if v.isdecimal() and int(v) < len(names) else "" for v in values], places
    # Among words, "NA" and "None" may be classes.
    absent = cells.is_missing(distinct)
    numeric = len(values) - absent.sum() > 1 and cells.are_numbers(distinct)[~absent].all()
    return ["" if v == "?" or (gap and numeric) else v for v, gap in zip(values, absent, strict=True)], places


def _require_all(rows: Rows, column: str, values: list[str], places: np.ndarray) -> None:
    if len(gaps := np.flatnonzero(np.array([not value for value in values])[places])):
        more = f", nor have {len(gaps) - 1:,} more" * (len(gaps) > 1)
        raise NdfError(
            f"{rows.at(gaps[0])} has no label in column {column!r}{more}; label or remove such rows"
        )


def training_labels(rows: Rows, column: str, say: Say) -> tuple[list[str], np.ndarray]:
    """The classes, and each row's number among them."""
    values, places = _values(rows, column)
    _require_all(rows, column, values, places)
    if len(values) > max(ENOUGH, len(rows) / 2) and column not in rows.classes:
        raise NdfError(
            f"column {column!r} of {rows.where} has {len(values):,} different values in {len(rows):,} rows, "
            f"so it does not hold classes; pass --label: {rows.listing()}"
        )
    if not (classes := list(rows.classes.get(column, ()))):
        spellings: dict[str, list[str]] = {}
        for place in np.argsort(-np.bincount(places), kind="stable"):
            spellings.setdefault(spelling(values[place]), []).append(values[place])
        for ways in spellings.values():
            if len(set(ways)) > 1:
                say(f"Read the labels {listed(map(repr, ways))} as one class.")
        if all(re.fullmatch(r"[-+]?\d+([.,]\d+)?", key) for key in spellings):
            classes = sorted(spellings, key=lambda key: float(key.replace(",", ".")))
        else:
            classes = sorted(ways[0] for ways in spellings.values())
    numbers = _numbers(values, classes)[places]
    if numbers.min() == numbers.max():
        raise NdfError(f"{rows.where} has only one class, {classes[numbers[0]]!r}")
    return classes, numbers


def _numbers(values: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    number = {spelling(name): i for i, name in enumerate(classes)} | {c: i for i, c in enumerate(classes)}
    unique = {name.casefold(): i for i, name in enumerate(classes)}
    if len(unique) == len(classes):
        number = unique | number
    return np.array(
        [number.get(v, number.get(spelling(v), number.get(v.casefold(), UNSEEN))) for v in values]
    )


def later_labels(
    rows: Rows, column: str, classes: Sequence[str], say: Say, required: bool = True
) -> np.ndarray:
    """The class numbers of rows that were not trained on."""
    values, places = _values(rows, column)
    if required:
        _require_all(rows, column, values, places)
    numbers = np.where([not value for value in values], UNLABELLED, _numbers(values, classes))
    if unseen := [repr(value) for value, number in zip(values, numbers, strict=True) if number == UNSEEN]:
        if numbers.max() < 0:
            problem = f"training had none of the labels in {rows.where}: {listed(unseen, 5)}"
            if required:
                raise NdfError(f"{problem}; it had {listed(classes, 5)}")
            say(f"There is no accuracy: {problem}.")
            return np.full(len(rows), UNLABELLED)
        count = counted(int((numbers[places] == UNSEEN).sum()), "example")
        say(
            f"Training never had the label {listed(unseen, 5)}, "
            f"so {count} in {rows.where} will count as wrong."
        )
    return numbers[places]


def parse_spec(spec: str) -> tuple[Path, str]:
    name, _, column = spec.rpartition(":")
    if not name or not column:
        raise NdfError(f"--labels takes FILE:COLUMN, not {spec!r}")
    return Path(name).expanduser(), column


def read_labels(spec: str, size: int, classes: Sequence[str]) -> Tensor:
    """One label for each of `size` rows, in order, from FILE:COLUMN. Class names or class numbers."""
    path, column = parse_spec(spec)
    rows = read_delimited(path, Layout(label=column, header=None if column.isdecimal() else True))
    distinct, places = cells.distinct(rows.columns[rows.need(column)])
    if len(rows) != size:
        raise NdfError(f"{path} has {len(rows):,} labels, but the training split has {size:,} rows")
    values = distinct.to_pylist()
    # One reading for the whole column: classes named 1 to 5 must not be read half as numbers.
    readings = [_numbers(values, names)[places] for names in (classes, list(map(str, range(len(classes)))))]
    labels = min(readings, key=lambda reading: (reading == UNSEEN).sum())
    if len(wrong := np.flatnonzero(labels == UNSEEN)):
        raise NdfError(
            f"{rows.at(wrong[0])}: {values[places[wrong[0]]]!r} is not a class; "
            f"use the class names, or the numbers 0 to {len(classes) - 1}"
        )
    return torch.from_numpy(labels)
