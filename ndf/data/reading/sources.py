"""Finding a data set, and reading one split of it as rows."""

import glob
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ndf.data.reading import formats, hub
from ndf.data.reading.folders import files_under, is_image, read_images
from ndf.data.reading.rows import Layout, Rows, listed
from ndf.data.splits import stratified
from ndf.errors import NdfError

HUB_IDS = {"mnist": "ylecun/mnist", "cifar10": "uoft-cs/cifar10", "imdb": "stanfordnlp/imdb"}
DIGITS = "digits"
DIGITS_TEST = 450
NOT_DATA = re.compile(r"(?i)(^|/)(readme|licen[cs]e|dataset_(infos?|dict)\.json|(state|config)\.json)")

Readers = dict[str, Callable[[Layout], Rows]]  # It has one reader a split. Unsplit data is all "train".


@dataclass(frozen=True)
class Source:
    name: str
    place: Path | str  # This is a local file or folder, a Hub id, or DIGITS.
    config: str | None = None
    built_in: bool = False

    @cached_property
    def files(self) -> list[str]:
        return files_under(self.place) if isinstance(self.place, Path) and self.place.is_dir() else []

    def stamp(self) -> Any:
        """Return a cache key that changes whenever the local files do."""
        if isinstance(self.place, str):
            return self.place, self.config
        paths = [f"{self.place}/{name}" for name in self.files] or [str(self.place)]
        try:
            stats = [(path, os.stat(path)) for path in paths]  # noqa: PTH116  (Path objects double the time)
        except OSError as error:
            raise NdfError(f"cannot read {error.filename}: {error.strerror}") from None
        return self.config, [(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]

    @cached_property
    def splits(self) -> Readers:
        if self.place == DIGITS:
            return {split: partial(_read_digits, split) for split in ("train", "test")}
        if isinstance(self.place, str) or self.config:
            return _by_library(self.place, self.config)
        return _in_folder(self.place, self.files) if self.place.is_dir() else _in_file(self.place)

    def read(self, split: str, layout: Layout) -> Rows:
        """Read one split. Asked for "test", a source that is not split gives all that it has."""
        if split == "test" and len(self.splits) == 1:
            (split,) = self.splits
        if split not in self.splits:
            raise NdfError(f"{self.place} has no {split} split, only {listed(self.splits)}")
        return self.splits[split](layout)


def find(name: str | Path, config: str | None = None) -> Source:
    """Try a built-in name, then a local path, then a Hub id. A `Path` is always local."""
    if isinstance(name, str) and (key := name.lower()) in (DIGITS, *HUB_IDS):
        local = Path(os.environ.get("NDF_DATA") or "data").expanduser() / key
        place = local.resolve() if key in HUB_IDS and local.is_dir() else HUB_IDS.get(key, DIGITS)
        return Source(key, place, config, built_in=True)
    path = Path(name).expanduser()
    if path.is_dir():
        return Source(path.resolve().name, path.resolve(), config)
    if path.is_file():
        if config:
            raise NdfError(f"--config chooses a part of a Hub data set, but {name} is a file")
        return Source(path.name, path.parent.resolve() / path.name)  # A link's own name gives the format.
    if formats.suffix(path) in formats.SUFFIXES + formats.WORKBOOKS:
        raise NdfError(f"cannot read {name}: no such file")
    if isinstance(name, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not path.parent.is_dir():
        return Source(name, name, config)
    raise NdfError(
        f"no data set {str(name)!r}: give digits, {', '.join(HUB_IDS)}, a file, a folder or a Hub id"
    )


def _in_file(path: Path) -> Readers:
    splits = ("train", "test") if {"train", "test"} <= formats.npz_splits(path) else ("train",)
    return {split: partial(formats.read_files, [path], split) for split in splits}


def _in_folder(folder: Path, names: list[str]) -> Readers:
    if not names:
        raise NdfError(f"{folder} is empty")
    if "README.md" in names and b"\nconfigs:" in (folder / "README.md").read_bytes():
        return _by_library(folder)
    images = [name for name in names if is_image(name)]
    suffixes = {name: formats.suffix(Path(name)) for name in names if not is_image(name)}
    tables = [name for name in suffixes if suffixes[name] in formats.SUFFIXES]
    # A workbook beside other data files is more likely to describe them than to be data.
    tables = tables or [name for name in suffixes if suffixes[name] in (*formats.WORKBOOKS, ".data")]
    image_splits = _image_splits(images)
    if images and (metadata := [name for name in tables if Path(name).stem == "metadata"]):
        if image_splits and "/" not in metadata[0]:  # One file labels the images of several splits.
            return {s: partial(_read_listed, folder / metadata[0], image_splits[s]) for s in image_splits}
        tables = metadata
    elif images:
        in_classes = len({name.rpartition("/")[0] for name in images}) > 1 and len(images) > len(tables)
        listing = any("/" not in name and formats.split_of(name)[0] == "train" for name in tables)
        if not tables or (in_classes and not listing):
            return {
                split: partial(_read_images, folder, [name for name in names if name.startswith(prefixes)])
                for split, prefixes in (image_splits or {"train": ("",)}).items()
            }
    if len(tables) == 1:
        return _in_file(folder / tables[0])

    named: dict[str | None, list[str]] = {}
    for name in tables or [name for name in names if not NOT_DATA.search(name)]:
        named.setdefault(formats.split_of(name)[0], []).append(name)
    unnamed = named.pop(None, [])
    if "train" not in named and unnamed:
        if tables and len({re.sub(r"\d+", "", Path(name).name) for name in unnamed}) > 1:
            raise NdfError(f"{folder} holds several data files; give one of them: {listed(tables)}")
        named["train"] = unnamed
    if not tables:
        return _by_library(folder, None, {split: list(map(glob.escape, named[split])) for split in named})
    if any(len({suffixes[name] for name in part}) > 1 for part in named.values()):
        raise NdfError(f"{folder} holds a split in several formats; give one file: {listed(tables)}")
    return {str(s): partial(formats.read_files, [folder / name for name in named[s]], str(s)) for s in named}


def _image_splits(images: list[str]) -> dict[str, tuple[str, ...]]:
    """Return each split's folders, or nothing if the folders are classes. A class may be named `train`."""
    nested = [name.split("/") for name in images if "/" in name]
    depth = 0
    while nested and all(len(parts) > depth + 2 and parts[depth] == nested[0][depth] for parts in nested):
        if formats.split_of(nested[0][depth])[0] and any(len(parts) == depth + 3 for parts in nested):
            break
        depth += 1  # An unpacked archive has a folder of its own around the splits.
    folders = {"/".join(parts[: depth + 1]): parts[depth] for parts in nested}
    splits = {top: formats.split_of(name)[0] for top, name in folders.items()}
    has_classes = any(len(parts) > depth + 2 and splits["/".join(parts[: depth + 1])] for parts in nested)
    share = sum(map(bool, splits.values())) / max(len(splits), 1)
    if "train" not in splits.values() or share < (0.5 if has_classes else 1):
        return {}
    return {
        s or top: tuple(f"{t}/" for t in splits if (splits[t] or t) == (s or top))
        for top, s in splits.items()
    }


def _read_images(folder: Path, names: list[str], _: Layout) -> Rows:
    return read_images(folder, names)


def _read_listed(metadata: Path, prefixes: tuple[str, ...], layout: Layout) -> Rows:
    """Read the rows of a metadata file whose images are in these folders."""
    rows = formats.read_file(metadata, "train", layout)
    folders = [metadata.parent / prefix for prefix in prefixes]
    paths = rows.columns[rows.need("file_name")]
    inside = np.flatnonzero([any(map(Path(str(path)).is_relative_to, folders)) for path in paths])
    if not len(inside):
        raise NdfError(f"{metadata} lists no image in {listed(prefixes)}")
    return rows.take(inside)


def _by_library(place: Path | str, config: str | None = None, data_files: Any = None) -> Readers:
    builder = hub.open_dataset(place, config, data_files)

    def read(split: str, layout: Layout) -> Rows:
        return hub.read_split(builder, place, split, layout.encoding)

    return {
        str(split): partial(read, str(split)) for split in builder.config.data_files or builder.info.splits
    }


def _read_digits(split: str, _: Layout) -> Rows:
    from sklearn.datasets import load_digits

    digits = load_digits()
    test, train = stratified(torch.from_numpy(digits.target), DIGITS_TEST, seed=0)
    rows = (test if split == "test" else train).numpy()
    pixels = (digits.images[rows] * 255 / 16).round().astype("uint8")
    columns = {"image": pixels, "label": pa.array(digits.target[rows])}
    return Rows(where=DIGITS, columns=columns, names=np.arange(len(rows)))
