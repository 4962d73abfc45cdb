"""Numbers, dates and categories to one dense float32 row."""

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
from ndf.data.reading.rows import Column, Layout, Rows, Say, counted

MAX_CATEGORIES = 48
NORMAL_IQR = 1.349

# Plain JSON, as it is saved: {name, kind: "category", values}, or
# {name, kind: "number" or "date", spelling, centre, scale, gaps}.
Feature = dict[str, Any]


def _silent(_: str) -> None:
    pass


@dataclass(frozen=True)
class TableEncoder:
    kind: ClassVar[str] = "table"
    features: Sequence[Feature]
    layout: Layout | None = field(default=None, compare=False)

    @classmethod
    def fit(cls, raw: Rows, decimal: str | None = None) -> "TableEncoder":
        kinds = {name: cells.kind_of(column) for name, column in raw.columns.items()}
        spelled = [c for name, c in raw.columns.items() if kinds[name] == "number" and cells.is_string(c)]
        samples = list(map(cells.sample, spelled))
        decimal = decimal or cells.decimal_mark(samples)
        if not decimal and raw.separator != ";" and not any(cells.matches(s, ",").any() for s in samples):
            decimal = "."
        features: list[Feature] = []
        for name, column in raw.columns.items():
            if kinds[name] == "string":
                features.append({"name": name, "kind": "category", "values": _commonest(column)})
                continue
            feature: Feature = {"name": name, "kind": kinds[name], "spelling": decimal}
            if kinds[name] == "date":
                feature["spelling"] = cells.days(column, None, _where(raw, name))[2]
            features.append(feature | _scaling(_measure(raw, name, feature, _silent)))
        return cls(features)

    def encode(self, raw: Rows, say: Say = _silent) -> Tensor:
        """`raw` has this encoder's columns, in its order."""
        table, start = np.zeros((len(raw), self.width), np.float32), 0
        for name, feature in zip(raw.columns, self.features, strict=True):
            if feature["kind"] == "category":
                values, places = _categories(raw.columns[name])
                known = pc.index_in(values, pa.array(feature["values"], values.type))
                slots = known.fill_null(-1).to_numpy()[places]
                rows = np.flatnonzero(slots >= 0)  # a rare or new category is all zeros
                table[rows, start + slots[rows]] = 1
            else:
                numbers = _measure(raw, name, feature, say)
                # asinh is linear near the centre and logarithmic far from it, so outliers cannot dominate.
                table[:, start] = np.nan_to_num(np.arcsinh((numbers - feature["centre"]) / feature["scale"]))
                if feature["gaps"]:
                    table[:, start + 1] = np.isnan(numbers)
            start += _width(feature)
        return torch.from_numpy(table)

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


def _where(raw: Rows, name: str) -> str:
    return f"{raw.where}, column {name!r}"


def _categories(column: Column) -> tuple[Column, np.ndarray]:
    """In lower case, with every way to say "missing" as the empty string."""
    values, places = cells.distinct(column)
    values = pc.utf8_lower(pc.utf8_normalize(values, "NFKD"))
    missing = pc.is_in(values, pa.array(cells.MISSING, values.type))
    return pc.if_else(missing, pa.scalar("", values.type), values), places


def _commonest(column: Column) -> list[str]:
    values, places = _categories(column)
    counts: Counter[str] = Counter()
    for value, count in zip(values.to_pylist(), np.bincount(places).tolist(), strict=True):
        counts[value] += count
    ranked = sorted(counts, key=lambda value: (-counts[value], value))[:MAX_CATEGORIES]
    return [value for value in ranked if counts[value] > 1] or ranked


def _measure(raw: Rows, name: str, feature: Feature, say: Say) -> np.ndarray:
    read: Any = cells.days if feature["kind"] == "date" else cells.numbers
    numbers, odd = read(raw.columns[name], feature["spelling"], _where(raw, name))[:2]
    if len(odd):
        say(
            f"Read {counted(len(odd), 'cell')} of {name} as missing: "
            f"{str(raw.columns[name][odd[0]])[:40]!r} ({raw.at(odd[0])}) is not a {feature['kind']}."
        )
    return numbers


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
