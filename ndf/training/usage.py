"""Reading back how a finished run used each row of the user's data."""

import csv
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ndf import __version__, files
from ndf.data.dataset import Data
from ndf.data.loading import DECIMALS
from ndf.data.originals import Originals
from ndf.errors import NdfError, first_line
from ndf.report.examples import DROPPED, RELABELLED
from ndf.training import run_folder


class Usage(NamedTuple):
    """Each array has one entry for each row of the user's training split."""

    training: np.ndarray  # The row was among the run's training examples.
    times: np.ndarray  # This is NaN if the run folder does not say.
    trusted: np.ndarray
    # These come from the run's screen and its trusted labels. Where neither has spoken, the doubt is NaN.
    dropped: np.ndarray
    relabelled: np.ndarray
    doubt: np.ndarray
    other: np.ndarray  # This is their other class, where they name one, and otherwise negative.
    screened: bool
    added: int  # The run also had this many trusted rows that are not in the data.


def reading_options(folder: Path) -> dict[str, Any]:
    """Return the keywords of `load_data` that the run folder remembers."""
    settings, inputs = (
        run_folder.read_part(folder, n) for n in (run_folder.SETTINGS, run_folder.PREPROCESSING)
    )
    try:
        if settings["format_version"] > run_folder.FORMAT_VERSION:
            raise NdfError(f"{folder} is from a newer ndf; upgrade to open it")
        layout = inputs["encoder"].get("layout") or {}
        marks = {mark: name for name, mark in DECIMALS.items()}
        return {name: layout.get(name) for name in ("label", "inputs", "header", "unlabelled")} | {
            "decimal": marks.get(layout.get("decimal", "")),
            "label_noise": settings["data"]["label_noise"],
        }
    except (KeyError, TypeError, AttributeError) as error:
        raise NdfError(f"the run folder {folder} is damaged: {first_line(error)}") from None


def read_usage(folder: Path, data: Data, originals: Originals, labels: np.ndarray) -> Usage:
    """Rows are matched by name, since an earlier release may have held out other rows than this one does."""
    settings, size = run_folder.read_part(folder, run_folder.SETTINGS), len(labels)
    usage = Usage(
        np.zeros(size, bool),
        np.zeros(size),
        np.zeros(size, bool),
        np.zeros(size, bool),
        np.zeros(size, bool),
        np.full(size, np.nan),
        np.full(size, -1),
        screened=False,
        added=0,
    )
    had = settings["data"]
    option = f", with --labels {had['labels']}" if had.get("labels") else ""
    foreign = NdfError(
        f"{data.name} does not have the rows and labels that {folder} was trained on; "
        f"give {had.get('name')} as it was then{option}, and any --test that the run had"
    )
    # Another release may encode the same rows otherwise, so there only their names and labels are checked.
    same = settings.get("source_fingerprint", settings.get("data_fingerprint")) == data.train.fingerprint()
    if not same and "source_fingerprint" in settings and settings["ndf"] == __version__:
        raise foreign
    if not (path := folder / run_folder.EXAMPLES).is_file():
        if had.get("examples") != len(data.train):
            raise foreign
        usage.training[originals.training], usage.times[originals.training] = True, np.nan
        return usage

    places = {
        files.inert(name) if isinstance(name, str) else str(name): row
        for row, name in enumerate(originals.names)
    }
    numbers = {files.inert(name): number for number, name in enumerate(data.classes)}
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            listed = list(csv.DictReader(file))
        saved = [row for row in listed if row["example"] in places or not row.get("trusted")]
        trusted = np.array([bool(row.get("trusted")) for row in saved], bool)
        rows = np.array([places.get(row["example"], -1) for row in saved], int)
        given = np.array([numbers.get(row["label"], -1) for row in saved], int)
        # People correct labels in this file, so they count only if the fingerprint differs.
        if (rows < 0).any() or not (same or (trusted | (labels[rows] == given)).all()):
            raise foreign
        usage.training[rows], usage.times[rows] = True, [int(row["times_trained"]) for row in saved]
        if screened := bool(saved) and "screening" in saved[0]:
            actions = np.array([row["screening"] for row in saved])
            usage.dropped[rows], usage.relabelled[rows] = actions == DROPPED, actions == RELABELLED
            usage.doubt[rows] = [float(row["suspicion"]) for row in saved]
            usage.other[rows] = [numbers.get(row["likelier_label"], -1) for row in saved]
        if (given[trusted] < 0).any():
            raise ValueError("a trusted row's label is not one of the classes")
        checked, truth = rows[trusted], given[trusted]
        wrong = truth != labels[checked]
        usage.trusted[checked], usage.doubt[checked] = True, wrong
        usage.other[checked] = np.where(wrong, truth, -1)
    except NdfError:
        raise
    except (KeyError, TypeError, ValueError, csv.Error) as error:
        raise NdfError(f"{path} is damaged: {first_line(error)}") from None
    return usage._replace(screened=screened, added=len(listed) - len(saved))
