"""Encoding a table's numbers, dates and categories as dense float32 rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from ndf.data.reading import cells
from ndf.data.reading.rows import ENOUGH, Column, Layout, Rows, Say, counted, silent
from ndf.errors import NdfError

MAX_CATEGORIES = 48
NORMAL_IQR = 1.349  # This is the interquartile range of a standard normal distribution.

# A feature describes one column, and is saved as it is. It is either {name, kind: "category", values}
# or {name, kind: "number" or "date", spelling, centre, scale, gaps}. `spelling` is the decimal mark or
# the order of day and month, and `gaps` says whether a second input marks missing values.
Feature = dict[str, Any]


@dataclass(frozen=True)
class TableEncoder:
    kind: ClassVar[str] = "table"
    features: Sequence[Feature]
    reads_booleans: bool = True  # If set, true and yes are the number 1, and false and no are 0.
    refuses_unseen: bool = True  # If set, a column that has nothing in common with training is an error.
    layout: Layout | None = field(default=None, compare=False)

    @classmethod
    def fit(cls, raw: Rows, decimal: str | None = None) -> "TableEncoder":
        columns = {name: cells.booleans_as_digits(column) for name, column in raw.columns.items()}
        kinds = {name: cells.kind_of(column) for name, column in columns.items()}
        samples = [cells.sample(c) for n, c in columns.items() if kinds[n] == "number" and cells.is_string(c)]
        decimal = decimal or cells.decimal_mark(samples)
        if not decimal and raw.separator != ";" and not any(cells.matches(s, ",").any() for s in samples):
            decimal = "."
        features: list[Feature] = []
        for name, column in columns.items():
            if kinds[name] == "string":
                features.append({"name": name, "kind": "category", "values": _commonest(column)})
                continue
            feature: Feature = {"name": name, "kind": kinds[name], "spelling": decimal}
            if kinds[name] == "date":
                feature["spelling"] = cells.days(column, None, f"{raw.where}, column {name!r}")[2]
            features.append(feature | _scaling(_numbers(column, feature, raw.where)[0]))
        if not sum(map(_width, features)):
            raise NdfError(f"no value of {raw.listing()} occurs twice in {raw.where}; pass another --input")
        return cls(features)

    def encode(self, raw: Rows, say: Say = silent, check: bool = False) -> Tensor:
        """Encode this encoder's columns, in its order. `check` looks for columns unlike training's."""
        table, start = np.zeros((len(raw), self.width), np.float32), 0
        for column, feature in zip(raw.columns.values(), self.features, strict=True):
            name = feature["name"]
            if feature["kind"] == "category":
                values, codes = _categories(column)
                known = pc.index_in(values, pa.array(feature["values"], values.type)).fill_null(-1).to_numpy()
                if self.reads_booleans:
                    known = _with_booleans(known, values, feature["values"])
                rows = np.flatnonzero(known[codes] >= 0)  # A rare or new category stays all zeros.
                table[rows, start + known[codes[rows]]] = 1
                filled = cells.is_filled(values)
                unread = np.flatnonzero((filled & (known < 0))[codes])
                understood = (known[filled] >= 0).any() or not any(feature["values"])
                blank = not filled.any() and "" not in feature["values"]
            else:
                column = cells.booleans_as_digits(column) if self.reads_booleans else column
                numbers, unread = _numbers(column, feature, raw.where)
                # asinh is linear near the centre and logarithmic far from it, so outliers cannot dominate.
                table[:, start] = np.nan_to_num(np.arcsinh((numbers - feature["centre"]) / feature["scale"]))
                if feature["gaps"]:
                    table[:, start + 1] = np.isnan(numbers)
                understood = not np.isnan(numbers).all()
                blank = not understood and not len(unread) and (len(raw) >= ENOUGH or not feature["gaps"])
            start += _width(feature)
            if check and blank:
                say(f"Column {name!r} of {raw.where} is wholly blank, so the model must do without it.")
            if not len(unread):
                continue
            example = f"{str(column[unread[0]])[:40]!r} ({raw.at(unread[0])})"
            if check and not understood:
                self._report_unseen(feature, len(unread), example, say)
            elif feature["kind"] != "category":
                cell_count = counted(len(unread), "cell")
                say(f"Read {cell_count} of {name} as missing: {example} is not a {feature['kind']}.")
            elif check and len(unread) > len(raw) / 2 and len(feature["values"]) < MAX_CATEGORIES:
                say(f"Most cells of {name} have values that training lacked, such as {example}.")
        return torch.from_numpy(table)

    def _report_unseen(self, feature: Feature, count: int, example: str, say: Say) -> None:
        """Refuse a column of unseen values, unless they are few enough to be rare ones by chance."""
        values = feature.get("values", ())
        had = f"values such as {max(values)!r}" if values else f"{feature['kind']}s"
        problem = f"column {feature['name']!r} has only unseen values, such as {example}; training had {had}"
        if self.refuses_unseen and count >= (100 if len(values) == MAX_CATEGORIES else 5):
            raise NdfError(problem)
        say(f"The {problem}.")

    @property
    def width(self) -> int:
        return sum(map(_width, self.features))

    def blank(self) -> Tensor:
        return torch.zeros(1, self.width)

    def show(self, encoded: Tensor) -> str:
        parts = encoded.cpu().double().split([_width(feature) for feature in self.features])
        return ", ".join(
            f"{f['name']}: {_shown(f, part)}" for f, part in zip(self.features, parts, strict=True)
        )


def _width(feature: Feature) -> int:
    return len(feature["values"]) if feature["kind"] == "category" else 1 + feature["gaps"]


def _categories(column: Column) -> tuple[Column, np.ndarray]:
    """Do as `cells.distinct`, but in lower case and with every spelling of "missing" made empty."""
    values, codes = cells.distinct(column)
    values = pc.utf8_lower(pc.utf8_normalize(values, "NFKD"))
    missing = pc.is_in(values, pa.array(cells.MISSING, values.type))
    return pc.if_else(missing, pa.scalar("", values.type), values), codes


def _with_booleans(known: np.ndarray, values: Column, categories: Sequence[str]) -> np.ndarray:
    """Give an unknown spelling of true or false the place of the category with the same value."""

    def truth(value: str) -> str | None:
        return cells.BOOLEANS.get(value.removesuffix(".0"))

    places = {truth(value): place for place, value in enumerate(categories) if truth(value)}
    if len(places) < 2:
        return known
    return np.where(known < 0, [places.get(truth(value), -1) for value in values.to_pylist()], known)


def _commonest(column: Column) -> list[str]:
    values, codes = _categories(column)
    counts: Counter[str] = Counter()
    for value, count in zip(values.to_pylist(), np.bincount(codes).tolist(), strict=True):
        counts[value] += count
    repeated = [value for value in counts if counts[value] > 1]
    return sorted(repeated, key=lambda value: (-counts[value], value))[:MAX_CATEGORIES]


def _numbers(column: Column, feature: Feature, where: str) -> tuple[np.ndarray, np.ndarray]:
    read = cells.days if feature["kind"] == "date" else cells.numbers
    return read(column, feature["spelling"], f"{where}, column {feature['name']!r}")[:2]


def _scaling(numbers: np.ndarray) -> Feature:
    present = numbers[~np.isnan(numbers)]
    if not len(present):
        return {"centre": 0.0, "scale": 1.0, "gaps": True}
    low, centre, high = np.quantile(present, (0.25, 0.5, 0.75))
    # Where most values are equal, as in a column of mostly zeros, the others set the scale.
    away = np.abs(present - centre)
    scale = (high - low) / NORMAL_IQR or (np.median(away[away > 0]) if away.any() else 1)
    return {"centre": float(centre), "scale": float(scale), "gaps": len(present) < len(numbers)}


def _shown(feature: Feature, part: Tensor) -> str:
    if feature["kind"] == "category":
        return normalize("NFC", feature["values"][int(part.argmax())] or "?") if part.any() else "(rare)"
    if feature["gaps"] and part[1]:
        return "?"
    offset = float(part[0].sinh()) * feature["scale"]
    value = feature["centre"] + offset
    if feature["kind"] == "date":
        return str(np.datetime64(round(value), "D"))
    return "0" if abs(value) < 1e-5 * abs(offset) else f"{value:.6g}"
