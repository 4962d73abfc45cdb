"""Which column is the label, which are the inputs, and whether they are images, text or a table."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from ndf.data.reading import cells
from ndf.data.reading.folders import is_image
from ndf.data.reading.rows import (
    ENOUGH,
    LABEL_NAMES,
    TEXT_NAMES,
    Column,
    Layout,
    Rows,
    Say,
    is_images,
    listed,
    plain,
)
from ndf.errors import NdfError

ID_NAME = re.compile(r"(?i:(^|[\W_])(id|idx|index|uuid|guid|key|row|unnamed)($|[\W_]))|[a-z]I[Dd]$")
MOST_CLASSES = 100  # for a column to be taken for the label by its values alone
PHRASE, PROSE = 2, 6  # mean words in a cell


def choose_label(rows: Rows, given: str | None) -> str:
    wanted = [given] if given else LABEL_NAMES
    if not any(map(rows.find, wanted)) and (vectors := [name for name in wanted if rows.find(f"{name}[0]")]):
        raise NdfError(f"{vectors[0]!r} in {rows.where} has several numbers a row; a label is one class")
    if given:
        return rows.need(given)
    scalars = [name for name, column in rows.columns.items() if not is_images(column) and "[" not in name]
    if (label := rows.find("label")) in scalars:
        return str(label)
    named = [name for name in scalars if plain(name) in LABEL_NAMES or name in rows.classes]
    found = [name for name in named if plain(name) != "y"]  # a `y` may be a coordinate
    for names in (named, scalars):
        found = found or [name for name in names if _has_classes(rows.columns[name])]
    if len(found) == 1:
        return found[0]
    if rows.unit == "file":
        raise NdfError(f"{rows.where} needs a folder of images for each class")
    if len(rows.columns) == 1:
        raise NdfError(
            f"{rows.where} has only one column, {rows.listing()}; it needs inputs and a label"
            + ", separated by commas, semicolons, tabs or bars" * bool(rows.separator)
        )
    raise NdfError(f"cannot tell which column of {rows.where} is the label; pass --label: {rows.listing()}")


def _has_classes(column: Column) -> bool:
    if cells.kind_of(column) in ("other", "date") or len(values := cells.sample(column)) > MOST_CLASSES:
        return False
    return (
        1 < len(values) <= max(2, len(column) / 2) and not cells.matches(values, r"^-?\d*[.,]\d*[1-9]").any()
    )


def named_inputs(rows: Rows, given: Sequence[str]) -> list[str]:
    """A name may be a column, a vector of them, or several with commas between."""
    found = []
    for name in given:
        if not rows.find(name) and "," in name:
            found += named_inputs(rows, [part.strip() for part in name.split(",")])
        else:
            vector = [] if name in rows.columns else [c for c in rows.columns if c.startswith(f"{name}[")]
            found += vector or [rows.need(name)]
    return list(dict.fromkeys(found))


def choose_inputs(
    rows: Rows, given: Sequence[str], labels: Sequence[str | None], classes: np.ndarray | None, say: Say
) -> tuple[str, list[str]]:
    """The kind of input, and its columns. The `labels` columns never are; `classes` is each row's class."""
    names = named_inputs(rows, given) if given else [name for name in rows.columns if name not in labels]
    if both := [name for name in names if name in labels]:
        raise NdfError(f"column {both[0]!r} cannot be both the label and an input")
    if not names:
        raise NdfError(f"{rows.where} has no column besides the label")
    if images := [name for name in names if is_images(rows.columns[name])]:
        if len(names if given else images) > 1:
            raise NdfError(f"a model reads one image column alone; pass --input: {listed(names)}")
        return "image", images
    if len(names) == 1 and is_image(first := str(rows.columns[names[0]][0])):
        raise NdfError(f"{rows.at(0)}: there is no image {first!r}; give paths from that file's folder")
    kinds = {name: cells.kind_of(rows.columns[name]) for name in names}
    words = {name: mean_words(rows.columns[name], name) for name in names if kinds[name] == "string"}
    texts = [name for name in words if words[name] >= PHRASE]
    if given:
        if odd := [name for name in names if kinds[name] == "other"]:
            raise NdfError(f"column {odd[0]!r} of {rows.where} holds neither numbers, text nor images")
        return "text" if len(words) == len(names) and (texts or len(names) == 1) else "table", names
    if len(names) == len(words) == 1:
        return "text", names

    flaws = {n: _flaw(rows, n, kinds[n], classes) for n in names if n not in texts and not n.endswith("]")}
    usable = [name for name in names if not flaws.get(name)]
    if not usable and len(words) == 1:  # single words, beside an index
        return "text", list(words)
    if len(usable) - len(texts) > 2:  # in a table, names and addresses only identify a row
        flaws |= {name: "looks like an identifier" for name in texts if words[name] < PROSE}
        usable, texts = ([name for name in some if not flaws.get(name)] for some in (usable, texts))
    for flaw in dict.fromkeys(filter(None, flaws.values())):
        say(f"Left out {listed(name for name in flaws if flaws[name] == flaw)}: {flaw}.")
    if not usable:
        raise NdfError(f"no column of {rows.where} looks like an input; pass --input: {listed(names)}")
    if not texts:
        return "table", usable
    if len(texts) > 1 or (
        plain(texts[0]) not in TEXT_NAMES and any(n in words for n in {*usable} - {*texts})
    ):
        raise NdfError(
            f"cannot tell what to read in {rows.where}; pass --input with text columns ({listed(texts)}) "
            f"or with those of a table: {rows.listing()}"
        )
    if rest := [name for name in usable if name not in texts]:
        say(f"Left out {listed(rest)}: a model reads a text or a table, and --input chooses.")
    return "text", texts


def mean_words(column: Column, name: str) -> float:
    """The mean words in a cell of free text, and 0 for categories."""
    if plain(name) in TEXT_NAMES:
        return PROSE
    values = cells.sample(column)
    if not len(values):
        return 0
    # Chinese, Japanese and Thai put no spaces between words.
    count = pc.count_substring_regex(values, r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{1,2}|\S+")
    mean = pc.mean(count).as_py()
    return mean if len(values) > min(len(column), cells.SAMPLE) / (2 if mean < PROSE else 10) else 0


def _flaw(rows: Rows, name: str, kind: str, classes: np.ndarray | None) -> str | None:
    """Why a column would leak the label or teach nothing."""
    column, size = rows.columns[name], len(rows)
    if kind == "other":
        return "holds neither numbers nor text"
    called_id = bool(ID_NAME.search(name))
    some = cells.sample(column)
    if kind == "number" and cells.matches(some, r"[.,]\d*[1-9]").any():
        if len(some) > MOST_CLASSES:
            return None  # a measurement, which need not be counted
        called_id = False
    values, places = cells.distinct(column)
    if len(values) == 1:
        return "has only one value"
    if len(values) > 0.9 * size and kind != "date":
        if called_id or (size >= ENOUGH and (kind == "string" or counts_rows(values, size))):
            return "looks like an identifier"
    elif kind == "string" and size >= ENOUGH and len(values) > size / 2:
        return "looks like an identifier"
    if classes is not None and size >= ENOUGH and len(values) == np.count_nonzero(np.bincount(classes)):
        paired = np.zeros(len(values), int)
        paired[places] = classes
        if (paired[places] == classes).all():
            return "repeats the label"
    return None


def counts_rows(values: Column, size: int) -> bool:
    """Whole numbers that are nearly consecutive, or that only rise."""
    if not cells.matches(values, r"^\d{1,18}([.,]0+)?$").all():
        return False
    numbers = cells.numbers(values, ".", "")[0]
    return bool(np.ptp(numbers) < 2 * size or (np.diff(numbers) > 0).all())


def later_inputs(rows: Rows, kind: str, layout: Layout | None) -> list[str]:
    """The columns of a test or prediction file. A lone image or text column may have another name."""
    if layout and (kind == "table" or rows.separator or all(map(rows.find, layout.inputs))):
        names = [rows.need(name) for name in layout.inputs]
        found = "image" if is_images(rows.columns[names[0]]) else "text" if kind == "image" else kind
    else:
        found, names = choose_inputs(rows, (), [later_label(rows, layout)], None, lambda _: None)
    if found != kind:
        raise NdfError(f"{rows.where} holds {found}s, but this model reads {kind}s")
    return names


def later_label(rows: Rows, layout: Layout | None) -> str | None:
    if label := layout and layout.label and rows.find(layout.label):
        return label
    return None if layout and "label" in map(plain, layout.inputs) else rows.find("label")


def raw_inputs(rows: Rows, kind: str, names: Sequence[str]) -> Any:
    """What that kind's encoder takes."""
    columns = [rows.columns[name] for name in names]
    if kind == "table":
        return replace(rows, columns=dict(zip(names, columns, strict=True)))
    if kind == "text":
        return pc.binary_join_element_wise(*map(cells.strings, columns), pc.cast(" ", "large_string"))
    if columns[0].dtype == object and len(gaps := np.flatnonzero(columns[0] == None)):  # noqa: E711
        raise NdfError(f"{rows.at(gaps[0])} has no {names[0]!r}")
    return columns[0]
