"""The dev set: writing rows for a person to check, and reading the checked rows back."""

import io
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ndf import files, seeds
from ndf.data import originals
from ndf.data.dataset import Data, Split
from ndf.data.decoding import encode
from ndf.data.loading import input_paths, load_data
from ndf.data.reading import cells, sources
from ndf.data.reading.rows import Layout, Rows, Say, counted, is_images, listed, silent
from ndf.data.splits import row_hashes
from ndf.data.tables import columns
from ndf.data.tables.classes import UNLABELLED, UNSEEN, matching_labels
from ndf.data.trusted import Trusted, match
from ndf.errors import NdfError, require_positive

ID = "ndf_id"  # This column ties a checked row to its example, whatever a spreadsheet does to the others.


def sample(
    data: str | Path,
    out: str | Path,
    rows: int = 400,
    *,
    seed: int = 0,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Write random training rows to `out`, for a person to correct their labels. `dev=` takes the file back.

    The other keywords are those of `load_data`.
    """
    require_positive(rows=rows)
    loaded, path = load_data(data, **options), Path(out)
    originals.require_writable(path, overwrite, loaded.paths)
    if rows > len(loaded.train) // 2:
        raise NdfError(f"--rows can be at most {len(loaded.train) // 2:,}, half of the training rows")
    own = originals.read_originals(
        data, loaded, encoding=options.get("encoding"), config=options.get("config")
    )
    chosen = loaded.train.cut(rows, seeds.derive(seed, "sample"))[0]
    # They are shuffled, so that a person may check only the first ones.
    chosen = chosen[torch.randperm(rows, generator=seeds.generator(seed, "sample"))]
    examples, table = loaded.train.take(chosen), own.table.take(own.training[chosen.numpy()])
    names = pa.array([loaded.classes[label] for label in examples.labels.tolist()])
    table = originals.with_column(table, own.label, names)
    ids, pictures = np.array(row_ids(loaded.train.inputs))[chosen.numpy()].tolist(), None
    images = loaded.encoder.kind == "image"
    if images and (moved := originals.relocated(table, data, path)):
        table = moved
    elif images:  # A person needs something to look at.
        pictures = path.with_name(f"{path.stem}-images")
        for name, image in zip(ids, examples.inputs, strict=True):
            loaded.encoder.show(image).save(png := io.BytesIO(), "PNG")  # type: ignore[union-attr]
            files.write(pictures / f"{name}.png", png.getvalue())
    table = table.drop_columns([name for name in table.column_names if name == ID])
    originals.write_table(path, table.append_column(ID, pa.array(ids)))
    return {"out": str(path), "rows": rows, "label": own.label, "images": pictures and str(pictures)}


def row_ids(inputs: Tensor) -> list[str]:
    """Name each example by a hash of its inputs, and number the repeats.

    The letter keeps a spreadsheet from reading a number.
    """
    ids, seen = [], Counter[int]()
    for value in row_hashes(inputs).tolist():
        ids.append(f"x{value:016x}" + f"-{seen[value]}" * bool(seen[value]))
        seen[value] += 1
    return ids


def with_trusted(data: Data, dev: str | Path | Rows, say: Say) -> tuple[Data, Trusted]:
    """Return the data with the trusted rows in it. Each replaces its twins, or else is added at the end."""
    rows = dev if isinstance(dev, Rows) else _read(dev, data)
    labels = _labels(rows, data, say)
    labelled = np.flatnonzero(labels != UNLABELLED)
    rows, truth = rows.take(labelled), torch.from_numpy(labels[labelled])
    hashes = row_hashes(data.train.inputs)
    inputs, known = _inputs(rows, data, say)
    usable = _not_tested(data, hashes, row_hashes(inputs), rows.where, say)
    rows, inputs, truth = rows.take(usable), inputs[usable], truth[usable]
    trusted, extra = match(hashes, data.train.labels, row_hashes(inputs), truth, known[usable])
    say(
        f"{counted(len(trusted.rows), 'trusted row')} from {Path(rows.where).name}: {trusted.twins:,} in "
        f"{data.name}, of which {trusted.corrected:,} had another label there."
    )
    if data.test_is_held_out and trusted.corrected:
        say(
            f"The test rows come from {data.name}, so their labels have its mistakes and will understate "
            "any gain; --test names a set with trusted labels."
        )
    paths = data.paths if isinstance(dev, Rows) else (*data.paths, *input_paths(dev))
    train = Split(torch.cat([data.train.inputs, inputs[extra]]), trusted.best_labels)
    merged = replace(data, train=train, paths=paths)
    return _extended(merged, data, rows.take(extra.numpy())) if len(extra) else merged, trusted


def _read(name: str | Path, data: Data) -> Rows:
    source, layout = sources.find(name), replace(data.encoder.layout or Layout(), encoding=data.encoding)
    split = "validation" if "validation" in source.splits else "train"
    if split == "train" and isinstance(source.place, Path) and source.place in data.paths[:1]:
        raise NdfError("--dev is the training data itself; `ndf sample` writes some rows to check")
    if layout.header is False:  # A file from `sample` has a header, even if the data has none.
        with suppress(NdfError):
            if (rows := source.read(split, Layout(header=True, encoding=data.encoding))).find(ID):
                return rows
    return source.read(split, layout)


def _labels(rows: Rows, data: Data, say: Say) -> np.ndarray:
    layout = data.encoder.layout or Layout()
    column = columns.matching_label(rows, layout) or rows.need(layout.label or "label")
    truth = matching_labels(rows, column, data.classes, layout.unlabelled, silent)
    if len(unknown := np.flatnonzero(truth == UNSEEN)):
        label = rows.columns[column][unknown[0]].as_py()
        raise NdfError(
            f"{rows.at(unknown[0])}: {label!r} is not one of the classes ({listed(data.classes, 6)})"
        )
    if (truth == UNLABELLED).all():
        raise NdfError(f"{rows.where} has none of the classes ({listed(data.classes, 6)}) in {column!r}")
    if blank := int((truth == UNLABELLED).sum()):
        say(f"Left out {counted(blank, 'unlabelled row')} of {rows.where}.")
    return truth


def _inputs(rows: Rows, data: Data, say: Say) -> tuple[Tensor, Tensor]:
    """A row from `sample` is looked up in the data. Any other is encoded, and has the place −1."""
    places = torch.full((len(rows),), -1)
    if column := rows.find(ID):
        known = {name: place for place, name in enumerate(row_ids(data.train.inputs))}
        places = torch.tensor(
            [known.get(name, -1) for name in cells.strings(rows.columns[column]).to_pylist()]
        )
    inputs = data.train.inputs[places.clamp(min=0)]
    if len(others := np.flatnonzero(places < 0)):
        if column and data.encoder.kind == "image" and not any(map(is_images, rows.columns.values())):
            raise NdfError(
                f"{rows.at(others[0])} names an image that is not among {data.name}'s training rows"
            )
        inputs[places < 0] = encode(rows.take(others), data.encoder, say)
    return inputs, places


def _not_tested(data: Data, hashes: np.ndarray, dev_hashes: np.ndarray, where: str, say: Say) -> np.ndarray:
    """Return the trusted rows that would not carry a test example into training."""
    tested = np.zeros(len(dev_hashes), bool)
    values, counts = np.unique(hashes, return_counts=True)
    # Inputs that repeat in the training data are in the test set by chance.
    rare = ~np.isin(dev_hashes, values[counts > 1])
    with suppress(NdfError):  # A damaged test set is reported when it is used.
        tested = rare & np.isin(dev_hashes, row_hashes(data.load_test().inputs))
    if tested.mean() > 0.5:
        raise NdfError(f"most rows of {where} are in the test set, and --dev must not be; check other rows")
    if tested.any():
        say(f"Left out {counted(int(tested.sum()), 'row')} of {where}, which the test set also has.")
    return np.flatnonzero(~tested)


def _extended(merged: Data, data: Data, added: Rows) -> Data:
    """Give the added rows names and groups, and let a pretrained learner read them as they were given."""
    layout, size = data.encoder.layout, len(data.train)
    names = [f"{Path(added.where).name}, {added.unit} {name}" for name in added.names]

    def read_rows(split: str) -> Rows:
        rows = data.read_rows(split)
        if split != "train":
            return rows
        ours, theirs = (columns.matching_inputs(each, data.encoder.kind, layout) for each in (rows, added))
        joined = {a: _joined(rows.columns[a], added.columns[b]) for a, b in zip(ours, theirs, strict=True)}
        return replace(rows, columns=joined, names=np.array([*rows.names, *names], object))

    groups = torch.arange(size) if data.groups is None else data.groups
    return replace(
        merged,
        groups=torch.cat([groups, groups.max() + 1 + torch.arange(len(added))]),
        names=lambda: [*data.names(), *names],
        read_rows=read_rows,
        stamp=lambda: [data.stamp(), Split(merged.train.inputs[size:], torch.empty(0)).fingerprint()],
    )


def _joined(first: Any, second: Any) -> Any:
    if is_images(first):
        return np.fromiter([*first, *second], object)
    return pa.concat_arrays([cells.strings(first), cells.strings(second)])
