"""From a data set's name to tensors."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path

from ndf.data.cache import Entry, cached
from ndf.data.dataset import Data, Split
from ndf.data.decoding import decode_test, decode_training, unpacked
from ndf.data.encoding.encoders import encoder_from_json
from ndf.data.labels import parse_spec, read_labels, with_noise
from ndf.data.reading import sources
from ndf.data.reading.rows import Layout, Say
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
    source = sources.find(name)
    tested = source if test is None else sources.find(test)
    if test is not None and tested.place == source.place:
        raise NdfError("--test is the training data itself; leave it out to have a share held out")
    options = Layout(
        label=None if label is None else str(label),
        inputs=[inputs] if isinstance(inputs, str) else list(map(str, inputs or ())),
        header=header,
        decimal=decimal and choose(DECIMALS, decimal, "decimal mark"),
    )
    labels_file, labels_column = parse_spec(labels) if labels else (None, None)
    other_label = labels_column if labels_file and labels_file.resolve() == source.place else None

    def decode() -> Entry:
        rows = source.read("train", options)
        return decode_training(rows, options, test is None and "test" not in source.splits, other_label)

    tensors, about = cached([source.stamp(), "train", asdict(options), test is None, other_label], decode)
    encoder, classes = encoder_from_json(about["encoder"]), tuple(about["classes"])

    def load_test() -> Split:
        if "test_labels" in tensors:
            return Split(tensors["test_inputs"], tensors["test_labels"])
        if about["held_out"]:
            raise NdfError(f"{source.name} has too few examples to hold any out; pass --test")
        found, said = cached(
            [tested.stamp(), "test", about["encoder"], classes],
            lambda: decode_test(tested.read("test", encoder.layout or options), encoder, classes),
        )
        for note in said["notes"]:
            warn(note)
        return Split(found["inputs"], found["labels"])

    given = tensors["labels"]
    if labels:
        given = read_labels(labels, about["rows"], classes)[tensors.get("kept", slice(None))]
    return Data(
        name=source.name,
        train=Split(tensors["inputs"], with_noise(given, label_noise, len(classes))),
        load_test=cache(load_test),
        encoder=encoder,
        classes=classes,
        label_noise=label_noise,
        labels=labels and Path(labels).name,
        paths=input_paths(name, test, labels_file),
        notes=() if sources.is_built_in(name) else tuple(about["notes"]),
        names=lambda: unpacked(tensors["names"]),
    )


def input_paths(*names: str | Path | None) -> tuple[Path, ...]:
    """Return the resolved local file or folder behind each name. `digits` and Hub ids have none."""
    places = [sources.find(name).place for name in names if name is not None]
    return tuple(dict.fromkeys(place.resolve() for place in places if isinstance(place, Path)))


def as_data(data: Data | str | Path) -> Data:
    return data if isinstance(data, Data) else load_data(data)
