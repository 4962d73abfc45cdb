"""From a data set's name to tensors."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import torch

from ndf.data import sources
from ndf.data.cache import Entry, cached
from ndf.data.dataset import Data, Split
from ndf.data.encoders import ENCODERS, Encoder, encoder_from_json, encoder_to_json
from ndf.data.labels import read_labels, with_noise
from ndf.errors import NdfError


def load_data(name: str | Path, *, label_noise: float = 0.0, labels: str | None = None) -> Data:
    """Load `digits`, `mnist`, `cifar10`, `imdb`, a folder or a Hub id.

    `labels` ("FILE:COLUMN") replaces the training labels, and `label_noise` then makes that share of
    them wrong. Test labels are never changed.
    """
    if not 0 <= label_noise <= 1:
        raise NdfError(f"--label-noise is a share from 0 to 1, not {label_noise}")
    source = sources.find(name)

    def decode() -> Entry:
        raw = source.read_labelled("train")
        if len(set(raw.labels)) < 2:
            raise NdfError(f"the training split of {source.name} has only one class")
        encoder = ENCODERS[raw.kind].fit(raw.inputs)
        about = {"encoder": encoder_to_json(encoder), "classes": raw.classes}
        return _encode(raw, encoder, raw.classes), about

    train, about = cached([source.stamp(), "train"], decode)
    encoder, classes = encoder_from_json(about["encoder"]), tuple(about["classes"])
    given = read_labels(labels, len(train), classes) if labels else train.labels
    return Data(
        name=source.name,
        train=Split(train.inputs, with_noise(given, label_noise, len(classes))),
        load_test=cache(lambda: _load_test(source, encoder, classes)),
        encoder=encoder,
        classes=classes,
        label_noise=label_noise,
        labels=labels and Path(labels).name,
    )


def as_data(data: Data | str | Path) -> Data:
    return data if isinstance(data, Data) else load_data(data)


def _load_test(source: sources.Source, encoder: Encoder, classes: Sequence[str]) -> Split:
    key = [source.stamp(), "test", encoder_to_json(encoder), classes]
    return cached(key, lambda: (_encode(source.read_labelled("test"), encoder, classes), {}))[0]


def _encode(raw: sources.Raw, encoder: Encoder, classes: Sequence[str]) -> Split:
    number = {name: i for i, name in enumerate(classes)}
    if unknown := set(raw.labels) - set(number):
        raise NdfError(f"the test label {min(unknown)!r} is not one of the training classes")
    return Split(encoder.encode(raw.inputs), torch.tensor([number[name] for name in raw.labels]))
