"""Replacing the training labels, with wrong ones on purpose or with those of another file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ndf import seeds
from ndf.data.reading import cells
from ndf.data.reading.formats import read_file
from ndf.data.reading.rows import Layout
from ndf.data.tables.classes import UNSEEN, class_numbers
from ndf.errors import NdfError


def with_noise(labels: Tensor, share: float, classes: int) -> Tensor:
    """Give exactly that share of the rows another class. They are the same rows on every call."""
    random = seeds.generator(0, "label noise")
    rows = torch.randperm(len(labels), generator=random)[: round(share * len(labels))]
    noisy = labels.clone()
    noisy[rows] = (labels[rows] + torch.randint(1, classes, rows.shape, generator=random)) % classes
    return noisy


def parse_spec(spec: str) -> tuple[Path, str]:
    name, _, column = spec.rpartition(":")
    if not name or not column:
        raise NdfError(f"--labels takes FILE:COLUMN, not {spec!r}")
    return Path(name).expanduser(), column


def read_labels(spec: str, size: int, classes: Sequence[str], encoding: str | None = None) -> Tensor:
    """Read a class name or a class number for each of `size` rows, in order, from FILE:COLUMN."""
    path, column = parse_spec(spec)
    layout = Layout(label=column, header=None if column.isdecimal() else True, encoding=encoding)
    rows = read_file(path, "train", layout)
    distinct, codes = cells.distinct(rows.columns[rows.need(column)])
    if len(rows) != size:
        raise NdfError(f"{path} has {len(rows):,} labels, but the training split has {size:,} rows")
    values = distinct.to_pylist()
    # The whole column is read one way, or classes named 1 to 5 would be read half as numbers.
    readings = [
        class_numbers(values, names)[codes] for names in (classes, list(map(str, range(len(classes)))))
    ]
    labels = min(readings, key=lambda reading: (reading == UNSEEN).sum())
    if len(wrong := np.flatnonzero(labels == UNSEEN)):
        raise NdfError(
            f"{rows.at(wrong[0])}: {values[codes[wrong[0]]]!r} is not a class; "
            f"use the class names, or the numbers 0 to {len(classes) - 1}"
        )
    return torch.from_numpy(labels)
