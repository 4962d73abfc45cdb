"""Finding a data set and reading one split of it, undecoded."""

import io
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from ndf.data.dataset import stratified
from ndf.errors import NdfError, first_line

HUB_IDS = {"mnist": "ylecun/mnist", "cifar10": "uoft-cs/cifar10", "imdb": "stanfordnlp/imdb"}
DIGITS = "digits"
DIGITS_TEST = 450


@dataclass(frozen=True)
class Raw:
    kind: str  # "image" or "text"
    inputs: list[Any]
    labels: list[str]  # class names, so that splits cannot disagree about numbering; empty if unlabelled
    classes: list[str]


@dataclass(frozen=True)
class Source:
    name: str
    place: Path | str  # a local folder, a Hub id, or DIGITS

    def stamp(self) -> Any:
        """Changes whenever the local files do."""
        if isinstance(self.place, str):
            return self.place
        stats = ((str(file), file.stat()) for file in sorted(self.place.rglob("*")) if file.is_file())
        return [(file, stat.st_size, stat.st_mtime_ns) for file, stat in stats]

    def read(self, split: str) -> Raw:
        return _read_digits(split) if self.place == DIGITS else _read_dataset(str(self.place), split)

    def read_labelled(self, split: str) -> Raw:
        raw = self.read(split)
        if not raw.labels:
            raise NdfError(f"every row of the {split} split of {self.name} needs a class in a 'label' column")
        return raw


def find(name: str | Path) -> Source:
    """A built-in name, then a local folder, then a Hub id. A `Path` is always a folder."""
    if isinstance(name, str) and (key := name.lower()) in (DIGITS, *HUB_IDS):
        local = Path(os.environ.get("NDF_DATA") or "data").expanduser() / key
        if key in HUB_IDS and local.is_dir():
            return Source(key, local.resolve())
        return Source(key, HUB_IDS.get(key, DIGITS))
    path = Path(name).expanduser()
    if path.is_dir():
        return Source(path.resolve().name, path.resolve())
    if path.exists():
        raise NdfError(f"{name} is a single file; DATA must be a folder with train and test files")
    if isinstance(name, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not path.parent.is_dir():
        return Source(name, name)
    raise NdfError(f"no data set {str(name)!r}: give digits, {', '.join(HUB_IDS)}, a folder or a Hub id")


def _read_digits(split: str) -> Raw:
    from sklearn.datasets import load_digits

    digits = load_digits()
    test, train = stratified(torch.from_numpy(digits.target), DIGITS_TEST, seed=0)
    rows = (test if split == "test" else train).tolist()
    images = []
    for pixels in (digits.images[rows] * 255 / 16).round().astype("uint8"):
        Image.fromarray(pixels).save(file := io.BytesIO(), "PPM")
        images.append(file.getvalue())
    return Raw("image", images, [str(digits.target[row]) for row in rows], list("0123456789"))


def _read_dataset(place: str, split: str) -> Raw:
    import datasets
    import pyarrow as pa

    datasets.disable_progress_bars()
    datasets.logging.set_verbosity(datasets.logging.CRITICAL)
    try:
        builder = datasets.load_dataset_builder(place)
        if builder.name == "csv":  # or the texts "NA" and "null" would go missing
            builder.config.keep_default_na, builder.config.na_values = False, [""]
        # Streaming opens this split's files alone, and leaves no second copy beside our cache.
        stream = builder.as_streaming_dataset(split)
        table = pa.concat_tables(stream.with_format("arrow").iter(batch_size=10_000))
    except Exception as error:  # the library raises many unrelated types for bad files and networks
        hint = "" if Path(place).is_dir() else " (to work offline, put its files in a folder under $NDF_DATA)"
        raise NdfError(f"cannot read the {split} split of {place}: {first_line(error)}{hint}") from None

    features = stream.features or datasets.Features.from_arrow_schema(table.schema)
    label = next((name for name in features if name.lower() == "label"), None)
    images = [name for name, type_ in features.items() if isinstance(type_, datasets.Image)]
    texts = [field.name for field in table.schema if field.type in (pa.string(), pa.large_string())]
    texts = [name for name in texts if name != label]
    if len(images or texts) != 1:
        raise NdfError(f"{place} needs exactly one image or text column; it has {', '.join(features)}")
    column = (images or texts)[0]
    for name in filter(None, (label, column)):
        if table[name].null_count:
            row = table[name].to_pylist().index(None)
            raise NdfError(f"row {row} of the {split} split of {place} has no {name!r}")
    inputs, values = table[column].to_pylist(), table[label].to_pylist() if label else []
    if images:
        inputs = [image["bytes"] or Path(image["path"]) for image in inputs]
    if label and isinstance(features[label], datasets.ClassLabel):
        classes = features[label].names
        labels = [classes[value] for value in values] if min(values) >= 0 else []  # −1 marks "unlabelled"
    else:
        classes, labels = [str(value) for value in sorted(set(values))], [str(value) for value in values]
    return Raw("image" if images else "text", inputs, labels, classes)
