"""Loading a data set by its name or path, through the cache."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path

from torch import Tensor

from ndf.data.cache import cached
from ndf.data.dataset import Data, Split
from ndf.data.decoding import decode_test, decode_training, unpack
from ndf.data.encoding.encoders import encoder_from_json
from ndf.data.labels import parse_spec, read_labels, with_noise
from ndf.data.reading import sources
from ndf.data.reading.rows import Layout, Rows, Say
from ndf.errors import NdfError, choose

DECIMALS = {"point": ".", "comma": ","}


def load_data(
    name: str | Path,
    *,
    test: str | Path | None = None,
    label: str | None = None,
    inputs: str | Sequence[str] | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    config: str | None = None,
    unlabelled: str | Sequence[str] | None = None,
    label_noise: float = 0.0,
    labels: str | None = None,
    warn: Say = warnings.warn,
) -> Data:
    """Load `digits`, `mnist`, `cifar10`, `imdb`, a file, a folder or a Hub id.

    What is left as None is inferred, and the result's `notes` say how. The test set is read on first use,
    so what there is to say about it goes to `warn` then.

    `labels` ("FILE:COLUMN") replaces the training labels, and `label_noise` then makes that share of
    them wrong. Test labels are never changed.
    """
    if not 0 <= label_noise <= 1:
        raise NdfError(f"--label-noise is a share from 0 to 1, not {label_noise}")
    source = sources.find(name, config)
    tested = source if test is None else sources.find(test)
    if test is not None and tested.place == source.place:
        raise NdfError("--test is the training data itself; leave it out to have a share held out")
    options = Layout(
        label=None if label is None else str(label),
        inputs=[inputs] if isinstance(inputs, str) else list(map(str, inputs or ())),
        header=header,
        decimal=decimal and choose(DECIMALS, decimal, "decimal mark"),
        encoding=encoding,
        unlabelled=unlabelled.split(",") if isinstance(unlabelled, str) else unlabelled,
    )
    labels_file, labels_column = parse_spec(labels) if labels else (None, None)
    other_label = labels_column if labels_file and labels_file.resolve() == source.place else None

    tensors, about = cached(
        [source.stamp(), "train", asdict(options), test is None, other_label],
        lambda: decode_training(source, options, test is not None, other_label),
    )
    encoder, classes = encoder_from_json(about["encoder"]), tuple(about["classes"])
    layout = replace(encoder.layout or options, encoding=encoding)

    @cache
    def test_tensors() -> dict[str, Tensor]:
        if "test_labels" in tensors:
            return {name: tensors[f"test_{name}"] for name in ("inputs", "labels", "kept")}
        if not (split := about["test_split"]):
            raise NdfError(f"{source.name} has too few examples to hold any out; pass --test")
        found, said = cached(
            [tested.stamp(), split, encoding, about["encoder"], classes, list(about["ids"])],
            lambda: decode_test(tested.read(split, layout), encoder, classes, list(about["ids"])),
        )
        for note in said["notes"]:
            warn(note)
        for column, values in said["ids"].items():
            if shared := len(set(values) & set(about["ids"][column])):
                warn(
                    f"Training has {shared:,} of the test set's {len(set(values)):,} values of {column!r}, "
                    "so the accuracy may be too high for new ones."
                )
        return found

    def read_rows(split: str) -> Rows:
        kept = (tensors if split == "train" else test_tensors())["kept"].numpy()
        if split == "train" or "test_labels" in tensors:
            return source.read("train", options).take(kept)
        return tested.read(about["test_split"], layout).take(kept)

    given = tensors["labels"]
    if labels:
        given = read_labels(labels, about["rows"], classes, encoding)[tensors["kept"]]
    return Data(
        name=source.name,
        train=Split(tensors["inputs"], with_noise(given, label_noise, len(classes))),
        load_test=cache(lambda: Split(test_tensors()["inputs"], test_tensors()["labels"])),
        read_rows=read_rows,
        read_validation=partial(source.read, "validation", layout) if about["validation"] else None,
        test_is_held_out="test_labels" in tensors,
        stamp=lambda: [source.stamp(), tested.stamp(), asdict(layout)],
        encoder=encoder,
        classes=classes,
        label_noise=label_noise,
        labels=labels and Path(labels).name,
        encoding=encoding,
        paths=input_paths(name, test, labels_file),
        notes=() if source.built_in else tuple(about["notes"]),
        groups=tensors["groups"],
        names=lambda: unpack(tensors["names"]),
    )


def input_paths(*names: str | Path | None) -> tuple[Path, ...]:
    """Return the resolved local file or folder behind each name. `digits` and Hub ids have none."""
    places = [sources.find(name).place for name in names if name is not None]
    return tuple(dict.fromkeys(place.resolve() for place in places if isinstance(place, Path)))


def as_data(data: Data | str | Path) -> Data:
    return data if isinstance(data, Data) else load_data(data)
