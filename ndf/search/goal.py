"""What stage one is to aim for: the user's trusted rows, a validation split, or only the data itself."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ndf.data.dataset import Data, Split
from ndf.data.dev import with_trusted
from ndf.data.reading.rows import silent
from ndf.data.trusted import Trusted
from ndf.errors import NdfError
from ndf.labels.cleaning import FEWEST_TRUSTED
from ndf.loader.batches import size_of
from ndf.loader.cleaning import Unreadable, read_examples
from ndf.progress import Progress
from ndf.search.against_trusted import LabelTask
from ndf.search.config import SearchConfig
from ndf.search.own_model import OwnModel


class Goal(NamedTuple):
    task: LabelTask | None = None  # This is the search for a label policy, if there is to be one.
    data: Data | None = None  # For any other search, this has the trusted rows in it.
    trusted: Trusted | None = None
    paths: tuple[Path, ...] = ()  # These were read, so no output may replace them.


def data_goal(
    data: Data,
    dev: str | Path | None,
    encoder: str | Path | None,
    config: SearchConfig,
    device: torch.device,
    progress: Progress,
) -> Goal:
    if encoder is not None and not (config.is_default and (dev is not None or data.read_validation)):
        raise NdfError("--encoder goes with --dev, and with none of the search's other options")
    if dev is not None:
        if not isinstance(dev, str | Path):
            raise NdfError("with ndf's own learners, dev is the path of a file or a folder")
        merged, trusted = with_trusted(data, dev, progress.say)
        _require_enough(len(trusted.rows))
        task = LabelTask.of(merged, trusted, encoder, device, progress) if config.is_default else None
        return Goal(task, merged, trusted, merged.paths)
    if config.is_default and data.read_validation:
        try:
            merged, trusted = with_trusted(data, data.read_validation(), silent)
        except NdfError as error:  # Nobody asked for this split, so a fault in it must not stop the search.
            progress.say(f"The validation split is not used: {error}.")
        else:
            progress.say("The validation split is the dev set; --dev names another.")
            return Goal(LabelTask.of(merged, trusted, encoder, device, progress), paths=data.paths)
    return Goal(paths=data.paths)


def own_goal(dataset: Any, dev: Any, encoder: str | Path | None, own: OwnModel, config: SearchConfig) -> Goal:
    if encoder is not None:
        raise NdfError("encoder reads texts or images from files, so it does not go with your own model")
    if dev is None or dataset is None:
        return Goal()
    if isinstance(dev, str | Path):
        raise NdfError("with your own model, dev is a data set like the one that you train on")
    _require_enough(size_of(dev))
    # A label policy aims for accuracy. Any other goal, or other examples, get the search on the real model.
    if config.is_default and own.metric is None and own.forward is None:
        with suppress(Unreadable):
            inputs, reads, trusted, _ = read_examples(dataset, dev)
            names = tuple(map(str, range(max(2, 1 + int(max(trusted.given.max(), trusted.labels.max()))))))
            about = {"name": type(dataset).__name__, "examples": len(dataset), "classes": len(names)}
            task = LabelTask(
                about=about | {"label_noise": 0.0, "labels": None},
                inputs=inputs,
                reads=reads,
                trusted=trusted,
                class_names=names,
                fingerprint=Split(inputs, trusted.best_labels).fingerprint(),
            )
            return Goal(task)
    return Goal()


def _require_enough(rows: int) -> None:
    if rows < FEWEST_TRUSTED:
        raise NdfError(f"--dev needs at least {FEWEST_TRUSTED} labelled rows, not {rows}")
