"""Turning rows into tensors. The training rows settle how, and other rows are then read the same way."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor

from ndf.data import splits
from ndf.data.cache import Entry
from ndf.data.encoding.encoders import Encoder, encoder_to_json
from ndf.data.encoding.images import ImageEncoder
from ndf.data.encoding.table import TableEncoder
from ndf.data.encoding.text import TextEncoder, Tokeniser
from ndf.data.reading import cells
from ndf.data.reading.memory import require_room
from ndf.data.reading.rows import ENOUGH, Column, Layout, Rows, Say, counted, is_images, listed, silent
from ndf.data.reading.sources import Source
from ndf.data.tables import columns
from ndf.data.tables.classes import UNLABELLED, matching_labels, training_labels
from ndf.data.tables.identifiers import id_values, is_owner, shared_identifiers
from ndf.errors import NdfError

IMBALANCE = 0.9  # Accuracy says little when one class has this share of the rows.


def decode_training(source: Source, options: Layout, has_test: bool, other_label: str | None) -> Entry:
    """Decode the training split, and hold out a share of it if there is nothing else to test on.

    `has_test` says that the user named a test set. `other_label` is a second column of labels, which
    must not become an input.
    """
    rows = source.read("train", options)
    size, notes = len(rows), list(rows.notes)
    say = notes.append
    second = other_label and rows.find(other_label)
    choices = {n: c for n, c in rows.columns.items() if options.label or n != second or n == "label"}
    label = columns.choose_label(replace(rows, columns=choices), options.label)
    classes, labels = training_labels(rows, label, options.unlabelled, say, chosen=bool(options.label))
    labelled = np.flatnonzero(labels != UNLABELLED)
    rows, labels = rows.take(labelled), labels[labelled]
    kind, inputs = columns.choose_inputs(rows, options.inputs, (label, second), labels, say)
    all_columns = list(rows.columns) if rows.header is False else []
    layout = replace(
        options, label=label, inputs=inputs, header=rows.header, separator=rows.separator, columns=all_columns
    )
    named_by = "the folder's name" if rows.unit == "file" else f"column {label}"
    say(f"Label: {named_by} ({len(classes):,} classes: {listed(classes, 6)}).")
    if rows.unit != "file":
        say(f"Input: {kind}, from column{'s' * (len(inputs) > 1)} {listed(inputs)}.")
    test_split = "test" if has_test else _test_split(source, layout, classes, say)
    notes += [
        f"The {name} split is not used."
        for name in source.splits
        if name not in ("train", "test", "validation")
    ]

    # Copies are rows that encode alike, so a first encoder is fitted to all rows to find them.
    raw = _raw_inputs(rows, kind, inputs, Tokeniser(), say)
    if kind == "text" and not len(raw.flatten()):
        raise NdfError(f"column {inputs[0]!r} of {rows.where} has no words")
    encoder = _fit(kind, raw, options, say)
    require_room(rows.where, len(rows) * encoder.blank().nbytes)
    encoded, held = _encode(encoder, raw, rows, say), np.zeros(len(rows), bool)
    unused = [name for name in rows.columns if name not in (label, second, *inputs)]
    ids = shared_identifiers(rows, unused, labels)
    if kind == "table":
        columns.note_giveaways(rows, inputs, labels, say)
    keys, groups = _groups(rows, raw, encoded, ids)
    if not test_split:
        held = _held_out(groups, keys, labels, say)
    kept = np.flatnonzero(~held)
    if held.any() and kind != "image":  # Held-out rows must not shape the vocabulary or the scaling.
        del encoded
        encoder = _fit(kind, raw.take(kept), options, silent)
        encoded = _encode(encoder, raw, rows, silent)

    tensors = {"inputs": encoded, "labels": torch.from_numpy(labels), "kept": torch.from_numpy(labelled)}
    if held.any():
        tensors = {name: t[torch.from_numpy(kept)] for name, t in tensors.items()} | {
            f"test_{n}": t[torch.from_numpy(held)] for n, t in tensors.items()
        }
    about = {
        "encoder": encoder_to_json(replace(encoder, layout=replace(layout, encoding=None))),
        "classes": classes,
        "notes": notes + _class_notes(classes, labels),
        "rows": size,
        "ids": id_values(rows, ids) if test_split else {},
        "test_split": test_split,
        "validation": "validation" in source.splits and test_split != "validation",
        "volatile": _has_linked_images(rows),
    }
    tensors["groups"] = torch.from_numpy(groups[kept].astype(np.int64))
    return tensors | {"names": _pack(rows.names[kept])}, about


def _test_split(source: Source, layout: Layout, classes: Sequence[str], say: Say) -> str | None:
    """Choose the source's test split, or its validation split if the test labels are withheld."""

    def has_labels(split: str) -> bool:
        try:
            return bool((labels_of(source.read(split, layout), layout, classes, silent) >= 0).any())
        except NdfError:  # A damaged test set must not stop stage one. It is reported when it is used.
            return True

    if "test" not in source.splits:
        return None
    if source.built_in or has_labels("test"):
        return "test"
    chosen = "validation" if "validation" in source.splits and has_labels("validation") else None
    instead = "the validation split" if chosen else "a held-out share"
    say(f"The test split has none of training's labels, so {instead} is used for testing.")
    return chosen


def _groups(
    rows: Rows, raw: Any, encoded: Tensor, ids: dict[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return what links rows, and each row's group. Copies share one, and so do rows with one identifier."""
    keys = {"inputs": splits.row_hashes(encoded)}
    if isinstance(raw, Rows) and _repeats_by_chance(raw, keys["inputs"]):
        keys = {}
    keys |= {repr(name): key for name, key in ids.items()}
    owners = [repr(name) for name in ids if is_owner(rows, name)]
    others = [key for name, key in keys.items() if name not in owners]
    return keys, splits.group_rows(len(rows), others, [keys[name] for name in owners])


def _held_out(groups: np.ndarray, keys: dict[str, np.ndarray], labels: np.ndarray, say: Say) -> np.ndarray:
    """Mark the rows to test on, in whole groups."""
    held = splits.held_out(groups, labels)
    if held.any():
        say(
            f"Held out {held.sum():,} of {len(held):,} examples for testing, each class in proportion; "
            "--test names a test set instead."
        )
    crossing = {name: len(np.intersect1d(key[held], key[~held])) for name, key in keys.items()}
    together = [name for name, key in keys.items() if not crossing[name] and len(np.unique(key)) < len(key)]
    if held.any() and together:
        say(f"Rows with the same {' or '.join(together)} are on one side of the split.")
    for name in keys:
        if crossing[name] and name != "inputs":
            say(
                f"Both sides of the split share {counted(crossing[name], 'value')} of {name}, so the "
                "accuracy may be too high for new ones; --test names a test set instead."
            )
    return held


def _repeats_by_chance(table: Rows, hashes: np.ndarray) -> bool:
    """Tell whether the columns allow so few different rows that a fifth of them cannot be held out."""
    count = len(np.unique(hashes))
    return (
        count < ENOUGH and math.prod(len(cells.distinct(c)[0]) for c in table.columns.values()) <= 2 * count
    )


def decode_test(rows: Rows, encoder: Encoder, classes: Sequence[str], ids: Sequence[str]) -> Entry:
    assert encoder.layout
    notes = list(rows.notes)
    require_room(rows.where, len(rows) * encoder.blank().nbytes)
    labels = labels_of(rows, encoder.layout, classes, notes.append)
    if not len(labelled := np.flatnonzero(labels != UNLABELLED)):
        place = "as folders" if rows.unit == "file" else f"in a column {encoder.layout.label!r}"
        raise NdfError(
            f"{rows.where} has none of training's labels ({listed(classes, 5)}) {place}; "
            "give the training data alone to hold some out"
        )
    if len(labelled) < len(rows):
        notes.append(f"Left out {counted(len(rows) - len(labelled), 'unlabelled row')} of {rows.where}.")
    inputs = encode(rows.take(labelled), encoder, notes.append)
    about = {"notes": notes, "ids": id_values(rows.take(labelled), ids), "volatile": _has_linked_images(rows)}
    tensors = {"labels": torch.from_numpy(labels[labelled]), "kept": torch.from_numpy(labelled)}
    return {"inputs": inputs} | tensors, about


def labels_of(rows: Rows, layout: Layout | None, classes: Sequence[str], say: Say) -> np.ndarray:
    """Return the class numbers of rows that were not trained on, which need not have a label column."""
    if column := columns.matching_label(rows, layout):
        return matching_labels(rows, column, classes, layout.unlabelled if layout else None, say)
    return np.full(len(rows), UNLABELLED)


def encode(rows: Rows, encoder: Encoder, say: Say) -> Tensor:
    """Encode rows that the encoder was not fitted on."""
    names = columns.matching_inputs(rows, encoder.kind, encoder.layout)
    tokeniser = encoder.tokeniser if isinstance(encoder, TextEncoder) else Tokeniser()
    return _encode(encoder, _raw_inputs(rows, encoder.kind, names, tokeniser, say), rows, say, check=True)


def _raw_inputs(rows: Rows, kind: str, names: Sequence[str], tokeniser: Tokeniser, say: Say) -> Any:
    """Return the named columns in the form that this kind of encoder takes."""
    chosen: list[Column] = [rows.columns[name] for name in names]
    if kind == "table":
        return replace(rows, columns=dict(zip(names, chosen, strict=True)))
    if kind == "image":
        return image_column(rows, names[0])
    texts = pc.binary_join_element_wise(*map(cells.strings, chosen), pc.cast(" ", "large_string"))
    if len(empty := np.flatnonzero(~cells.matches(texts, r"\S"))):
        say(f"Kept {counted(len(empty), 'example')} with no text, the first at {rows.at(empty[0])}.")
    return tokeniser(texts)


def image_column(rows: Rows, name: str) -> Column:
    column = rows.columns[name]
    if column.dtype == object and (gaps := [row for row, image in enumerate(column) if image is None]):
        raise NdfError(f"{rows.at(gaps[0])} has no {name!r}")
    return column


def _fit(kind: str, raw: Any, options: Layout, say: Say) -> Encoder:
    if kind == "image":
        return ImageEncoder.fit(raw, say)
    return TextEncoder.fit(raw) if kind == "text" else TableEncoder.fit(raw, options.decimal)


def _encode(encoder: Encoder, raw: Any, rows: Rows, say: Say, check: bool = False) -> Tensor:
    if isinstance(encoder, ImageEncoder):
        if check:
            encoder.check_scale(raw, rows.where, say)
        return encoder.encode(raw, rows.names.tolist())
    if isinstance(encoder, TableEncoder):
        return encoder.encode(raw, say, check)
    encoded = encoder.encode(raw)
    if check and len(unread := encoder.unread(raw, encoded)):
        say(
            f"The model can only guess at {counted(len(unread), 'text')} with no word that training had, "
            f"the first at {rows.at(unread[0])}."
        )
    return encoded


def _class_notes(classes: Sequence[str], labels: np.ndarray) -> list[str]:
    counts, notes = np.bincount(labels), []
    if lone := [repr(classes[number]) for number in np.flatnonzero(counts == 1).tolist()]:
        notes.append(f"Classes with one example stay in training, untested: {listed(lone, 6)}.")
    if (share := counts.max() / len(labels)) >= IMBALANCE:
        notes.append(
            f"Always answering {classes[int(counts.argmax())]!r} is {share:.1%} right, so judge by that."
        )
    return notes


def _has_linked_images(rows: Rows) -> bool:
    """Tell whether a table names image files, which can change while the table does not."""
    return rows.unit != "file" and any(is_images(c) and isinstance(c[0], Path) for c in rows.columns.values())


def _pack(names: np.ndarray) -> Tensor:
    """Store the examples' names, which are numbers or strings, in a tensor for the cache."""
    if names.dtype != object:
        return torch.from_numpy(names.astype(np.int64))
    return torch.frombuffer(bytearray("\0".join(names).encode(errors="surrogateescape")), dtype=torch.uint8)


def unpack(names: Tensor) -> list[Any]:
    if names.dtype == torch.int64:
        return names.tolist()
    return names.numpy().tobytes().decode(errors="surrogateescape").split("\0")
