"""Giving the user's rows back, with what an audit and a finished run found out about each."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from ndf.data.dataset import Data, Split
from ndf.data.decoding import encode, labels_of
from ndf.data.loading import load_data
from ndf.data.originals import (
    Originals,
    free_name,
    join,
    read_originals,
    read_split,
    relocated,
    require_writable,
    with_column,
    write_table,
)
from ndf.data.reading import sources
from ndf.data.reading.rows import Layout, counted, silent
from ndf.errors import NdfError
from ndf.labels.screen import MOST_CLASSES
from ndf.labels.suspects import SUSPECT
from ndf.progress import SILENT, Progress
from ndf.report.examples import DROPPED, RELABELLED
from ndf.training.auditing import audit_data, joined
from ndf.training.usage import Usage, read_usage, reading_options


class Findings(NamedTuple):
    """Each array has one entry for each row of the training split, and then of the test split."""

    labels: np.ndarray  # These were audited. A row with none is negative.
    suspicion: np.ndarray
    likelier: np.ndarray  # This is negative unless the label is suspect.


def export(
    run: str | Path,
    data: str | Path,
    out: str | Path | None = None,
    *,
    kept: bool = False,
    corrected: bool = False,
    screen: str | Path | None = None,
    overwrite: bool = False,
    device: str = "auto",
    progress: Progress = SILENT,
    **reading: Any,
) -> dict[str, Any]:
    """Audit every row of `data`. Return the figures that `ndf export --json` prints, and the rows as `table`.

    The other keywords are those of `load_data`. Any that the run folder remembers may be left out.
    """
    if kept and corrected:
        raise NdfError("--kept leaves out the suspect rows and --corrected relabels them; choose one")
    if not isinstance(data, str | Path):
        raise NdfError("export reads the rows as you wrote them, so it takes the data's name or path")
    folder = Path(run)
    unset = {"inputs": (), "label_noise": 0}  # These are the command line's defaults.
    given = {name: value for name, value in reading.items() if value not in (None, unset.get(name))}
    reading = reading_options(folder) | given
    loaded = load_data(data, warn=progress.say, **reading)
    if len(loaded.classes) > MOST_CLASSES:
        raise NdfError(f"export audits up to {MOST_CLASSES:,} classes, not {len(loaded.classes):,}")
    if out is not None:
        require_writable(Path(out), overwrite, (*loaded.paths, *folder.resolve().glob("examples.csv")))
    originals = read_originals(data, loaded, encoding=reading.get("encoding"), config=reading.get("config"))
    labels = originals.classes.copy()
    labels[originals.training] = loaded.train.labels.numpy()
    usage = read_usage(folder, loaded, originals, labels)

    test_table, test = (None, None) if kept or corrected else _test_split(data, loaded, reading)
    found = _audited(loaded, originals, labels, usage, test, screen, device, progress)
    size, notes = len(labels), []
    suspect = found.likelier[:size] >= 0
    # A screen may doubt a label and still train on it, and then so does the corrected file.
    replaced = corrected & suspect & (usage.trusted | usage.relabelled | np.isnan(usage.doubt))
    own = _relabelled(originals, np.where(replaced, found.likelier[:size], labels))
    if (labels != originals.classes).any():
        notes.append(f"Column {originals.label} has the labels that the run was given, not the file's own.")
    if kept or corrected:
        left_out = usage.dropped | (suspect & kept)
        table = own.filter((labels >= 0) & ~left_out)
        if out is not None and loaded.encoder.kind == "image":
            table = relocated(table, data, Path(out)) or table
        if usage.screened and len(originals.held_out):
            notes.append(
                f"The run never judged the {len(originals.held_out):,} held-out rows, so the audit did."
            )
    else:
        table = _annotated(own if test_table is None else join([own, test_table]), originals, usage, found)
    if usage.added:
        notes.append(
            f"The run also had {counted(usage.added, 'trusted row')} that only its --dev file holds."
        )
    if out is not None and (marked := write_table(Path(out), table)):
        notes.append(
            f"An apostrophe keeps {counted(marked, 'cell')} from running as a formula; parquet needs none."
        )
    return {
        "rows": len(table),
        "audited": int((labels >= 0).sum()),
        "estimated_wrong_labels": round(float(np.nansum(found.suspicion[:size]))),
        "suspects": int(suspect.sum()),
        "suspects_by_class": [
            {"class": name, "examples": int((labels == n).sum()), "suspects": int(suspect[labels == n].sum())}
            for n, name in enumerate(loaded.classes)
        ],
        "labels_replaced": int(replaced.sum()),
        "test_audited": int((found.labels[size:] >= 0).sum()),
        "test_suspects": int((found.likelier[size:] >= 0).sum()),
        "dropped_by_run": int(usage.dropped.sum()),
        "relabelled_by_run": int(usage.relabelled.sum()),
        "trusted": int(usage.trusted.sum()),
        "wrong_by_trusted": int((usage.trusted & suspect).sum()),
        "notes": notes,
        "table": table,
    }


def _test_split(name: str | Path, data: Data, reading: dict[str, Any]) -> tuple[Any, Split | None]:
    """Return a separate test split as the user wrote it and encoded, where there is one."""
    source = sources.find(reading["test"]) if "test" in reading else sources.find(name, reading.get("config"))
    if "test" not in reading and "test" not in source.splits:
        return None, None
    layout = replace(data.encoder.layout or Layout(), encoding=reading.get("encoding"))
    rows, table = read_split(source, "test" if "test" in source.splits else next(iter(source.splits)), layout)
    labels = labels_of(rows, layout, data.classes, silent)
    return table, Split(encode(rows, data.encoder, silent), torch.from_numpy(labels))


def _audited(
    data: Data,
    originals: Originals,
    labels: np.ndarray,
    usage: Usage,
    test: Split | None,
    screen: str | Path | None,
    device: str,
    progress: Progress,
) -> Findings:
    rows, size = np.concatenate([originals.training, originals.held_out]), len(labels)
    if len(originals.held_out):
        data = replace(data, train=joined(data.train, data.load_test()))
    if test:
        labelled = (test.labels >= 0).nonzero()[:, 0]
        rows, labels = np.append(rows, size + labelled.numpy()), np.append(labels, test.labels.numpy())
        test = test.take(labelled)
    found = Findings(labels, np.full(len(labels), np.nan), np.full(len(labels), -1))
    if test or np.isnan(usage.doubt[rows]).any():
        progress.say(f"Auditing the labels of {data.name}.")
        audit = audit_data(data, test, screen, device, progress)
        found.suspicion[rows] = audit.suspicion.numpy()
        found.likelier[rows] = audit.runners_up.where(audit.suspicion > SUSPECT, -1).numpy()
    # The run's screen knew more than this audit does: a pretrained model, or trusted labels.
    screened = np.flatnonzero(~np.isnan(usage.doubt))
    found.suspicion[screened], found.likelier[screened] = usage.doubt[screened], usage.other[screened]
    return found


def _spelled(originals: Originals, classes: np.ndarray) -> Any:
    """Write each class as the user most often does. It is null if it is negative or no row has it."""
    column = originals.table[originals.label].combine_chunks()
    spellings = pc.index_in(column, pc.unique(column)).to_numpy()
    _, first, counts = np.unique(spellings, return_index=True, return_counts=True)
    first = first[counts.argsort(kind="stable")]
    first = first[originals.classes[first] >= 0]
    row_of = np.full(max(originals.classes.max(), classes.max()) + 2, -1)
    row_of[originals.classes[first]] = first  # The commonest spelling is written last.
    rows = row_of[classes.clip(min=-1)]
    return column.take(pa.array(rows, mask=rows < 0))


def _relabelled(originals: Originals, labels: np.ndarray) -> Any:
    """Return the user's table with these labels. A label that stays the same keeps its spelling."""
    table, changed = originals.table, labels != originals.classes
    if not changed.any():
        return table
    new = pc.coalesce(_spelled(originals, np.where(changed, labels, -1)), table[originals.label])
    return with_column(table, originals.label, new)


def _annotated(table: Any, originals: Originals, usage: Usage, found: Findings) -> Any:
    def whole(values: np.ndarray, test_value: Any) -> np.ndarray:
        return np.append(values, np.full(len(table) - len(values), test_value))

    splits = np.where(usage.training, "train", np.where(originals.classes >= 0, "held out", "unlabelled"))
    columns = {
        "suspicion": pa.array(found.suspicion.round(6), from_pandas=True),
        "likelier_label": _spelled(originals, found.likelier),
        "times_trained": pa.array(whole(usage.times, 0), from_pandas=True).cast(pa.int64()),
        "split": pa.array(whole(splits, "test").tolist()),
    }
    if usage.screened:
        actions = np.where(usage.dropped, DROPPED, np.where(usage.relabelled, RELABELLED, ""))
        columns["screening"] = pa.array(
            [action or None for action in whole(actions, "").tolist()], pa.string()
        )
    if usage.trusted.any():
        columns["trusted"] = pa.array(whole(usage.trusted, False))
    for name, values in columns.items():
        table = table.append_column(free_name(name, table), values)
    return table
