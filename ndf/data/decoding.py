"""From rows to tensors: what training settles, and later rows read the same way."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ndf.data.cache import Entry
from ndf.data.copies import copies
from ndf.data.encoding.encoders import ENCODERS, Encoder, encoder_to_json
from ndf.data.encoding.images import ImageEncoder
from ndf.data.encoding.table import TableEncoder
from ndf.data.encoding.text import TextEncoder
from ndf.data.labels import later_labels, training_labels
from ndf.data.reading import cells
from ndf.data.reading.memory import require_room
from ndf.data.reading.rows import Layout, Rows, Say, counted, is_images, listed
from ndf.data.splits import stratified
from ndf.data.tables import columns
from ndf.errors import NdfError

TEST_SHARE = 0.2
IMBALANCE = 0.9  # the share of the largest class at which accuracy says little


def decode_training(rows: Rows, options: Layout, hold_out: bool, other_label: str | None) -> Entry:
    """`other_label` is a second column of labels, which must not become an input."""
    notes = list(rows.notes)
    second = other_label and rows.find(other_label)
    choices = {n: c for n, c in rows.columns.items() if options.label or n != second or n == "label"}
    label = columns.choose_label(replace(rows, columns=choices), options.label)
    classes, numbers = training_labels(rows, label, notes.append)
    held = _held_out(copies(rows, label), numbers) if hold_out else np.zeros(len(rows), bool)
    kept = np.flatnonzero(~held)
    train = rows.take(kept) if held.any() else rows

    kind, inputs = columns.choose_inputs(train, options.inputs, (label, second), numbers[kept], notes.append)
    raw = columns.raw_inputs(train, kind, inputs)
    layout = replace(options, label=label, inputs=inputs, separator=rows.separator)
    layout = replace(layout, header=rows.header, columns=list(rows.columns) * (rows.header is False))
    if kind == "text" and not cells.matches(raw, r"\S").any():
        raise NdfError(f"column {inputs[0]!r} of {rows.where} is empty")
    fitted = TableEncoder.fit(raw, options.decimal) if kind == "table" else ENCODERS[kind].fit(raw)
    encoder = replace(fitted, layout=layout)
    require_room(rows.where, len(rows) * encoder.blank().nbytes)

    tensors = {"inputs": encode(train, encoder, notes.append), "labels": torch.from_numpy(numbers[kept])}
    if rows.unit == "file":
        notes.append(f"Label: the folder's name ({len(classes):,} classes: {listed(classes, 6)}).")
    else:
        notes.append(f"Label: column {label} ({len(classes):,} classes: {listed(classes, 6)}).")
        notes.append(f"Input: {kind}, from column{'s' * (len(inputs) > 1)} {listed(inputs)}.")
    if held.any():
        tensors["test_inputs"] = encode(rows.take(np.flatnonzero(held)), encoder, notes.append)
        tensors |= {"test_labels": torch.from_numpy(numbers[held]), "kept": torch.from_numpy(kept)}
        notes.append(
            f"Held out {held.sum():,} of {len(rows):,} examples for testing, each class in proportion; "
            "--test names a test set instead."
        )
    about = {
        "encoder": encoder_to_json(encoder),
        "classes": classes,
        "notes": notes + _class_notes(classes, numbers),
        "rows": len(rows),
        "held_out": hold_out,
        "volatile": _has_linked_images(rows),
    }
    return tensors | {"names": _packed(train.names)}, about


def decode_test(rows: Rows, encoder: Encoder, classes: Sequence[str]) -> Entry:
    assert encoder.layout and encoder.layout.label
    notes = list(rows.notes)
    require_room(rows.where, len(rows) * encoder.blank().nbytes)
    inputs = encode(rows, encoder, notes.append)
    if not (label := columns.later_label(rows, encoder.layout)):
        lacks = "folder for each class" if rows.unit == "file" else f"column {encoder.layout.label!r}"
        raise NdfError(
            f"{rows.where} has no {lacks} to test by; give the training data alone to hold some out"
        )
    numbers = later_labels(rows, label, classes, notes.append)
    about = {"notes": notes, "volatile": _has_linked_images(rows)}
    return {"inputs": inputs, "labels": torch.from_numpy(numbers)}, about


def encode(rows: Rows, encoder: Encoder, say: Say) -> Tensor:
    raw = columns.raw_inputs(rows, encoder.kind, columns.later_inputs(rows, encoder.kind, encoder.layout))
    if isinstance(encoder, ImageEncoder):
        return encoder.encode(raw, rows.names.tolist())
    if isinstance(encoder, TextEncoder):
        if len(empty := np.flatnonzero(~cells.matches(raw, r"\S"))):
            say(f"Kept {counted(len(empty), 'example')} with no text, the first at {rows.at(empty[0])}.")
        return encoder.encode(raw)
    return encoder.encode(raw, say)


def _held_out(groups: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Copies stay on one side, and a class with one example stays in training."""
    first = np.unique(groups, return_index=True)[1]
    first = first[np.bincount(numbers[first], minlength=numbers.max() + 1)[numbers[first]] > 1]
    count = max(round(TEST_SHARE * len(first)), min(1, len(first)))
    chosen = first[stratified(torch.from_numpy(numbers[first]), count, seed=0)[0].numpy()]
    held = np.isin(groups, groups[chosen])
    return held & np.isin(numbers, numbers[~held])


def _class_notes(classes: Sequence[str], numbers: np.ndarray) -> list[str]:
    counts, notes = np.bincount(numbers), []
    if lone := [repr(classes[number]) for number in np.flatnonzero(counts == 1).tolist()]:
        notes.append(f"Classes with one example stay in training, untested: {listed(lone, 6)}.")
    if (share := counts.max() / len(numbers)) >= IMBALANCE:
        notes.append(
            f"Always answering {classes[int(counts.argmax())]!r} is {share:.1%} right, so judge by that."
        )
    return notes


def _has_linked_images(rows: Rows) -> bool:
    """A table that names image files does not change when they do."""
    return rows.unit != "file" and any(is_images(c) and isinstance(c[0], Path) for c in rows.columns.values())


def _packed(names: np.ndarray) -> Tensor:
    if names.dtype != object:
        return torch.from_numpy(names.astype(np.int64))
    return torch.frombuffer(bytearray("\0".join(names).encode(errors="surrogateescape")), dtype=torch.uint8)


def unpacked(names: Tensor) -> list[Any]:
    if names.dtype == torch.int64:
        return names.tolist()
    return names.numpy().tobytes().decode(errors="surrogateescape").split("\0")
