"""Finding a data set, and reading one split of it as rows."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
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

Readers = dict[str, Callable[[Layout], Rows]]  # by split; data that is not split is all "train"


@dataclass(frozen=True)
class Source:
    name: str
    place: Path | str  # a local file or folder, a Hub id, or DIGITS

    @cached_property
    def files(self) -> list[str]:
        return files_under(self.place) if isinstance(self.place, Path) and self.place.is_dir() else []

    def stamp(self) -> Any:
        """Changes whenever the local files do."""
        if isinstance(self.place, str):
            return self.place
        paths = [f"{self.place}/{name}" for name in self.files] or [str(self.place)]
        try:
            stats = [(path, os.stat(path)) for path in paths]  # noqa: PTH116  (Path objects double the time)
        except OSError as error:
            raise NdfError(f"cannot read {error.filename}: {error.strerror}") from None
        return [(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]

    @cached_property
    def splits(self) -> Readers:
        if self.place == DIGITS:
            return {split: partial(_read_digits, split) for split in ("train", "test")}
        if isinstance(self.place, str):
            return _by_library(self.place)
        return _in_folder(self.place, self.files) if self.place.is_dir() else _in_file(self.place)

    def read(self, split: str, layout: Layout) -> Rows:
        """Asked for "test", a source with no such split gives all that it has."""
        if split == "test" and split not in self.splits and len(self.splits) == 1:
            (split,) = self.splits
        if split not in self.splits:
            raise NdfError(f"{self.place} has no {split} split, only {listed(self.splits)}")
        rows = self.splits[split](layout)
        unused = [name for name in self.splits if name not in ("train", "test")] * (split == "train")
        return replace(rows, notes=(*rows.notes, *(f"The {name} split is not used." for name in unused)))


def is_built_in(name: str | Path) -> bool:
    return isinstance(name, str) and name.lower() in (DIGITS, *HUB_IDS)


def find(name: str | Path) -> Source:
    """A built-in name, then a local path, then a Hub id. A `Path` is always local."""
    if is_built_in(name):
        local = Path(os.environ.get("NDF_DATA") or "data").expanduser() / (key := str(name).lower())
        if key in HUB_IDS and local.is_dir():
            return Source(key, local.resolve())
        return Source(key, HUB_IDS.get(key, DIGITS))
    path = Path(name).expanduser()
    if path.is_dir():
        return Source(path.resolve().name, path.resolve())
    if path.is_file():
        return Source(path.name, path.parent.resolve() / path.name)  # a link's own name gives the format
    if formats.suffix(path) in formats.SUFFIXES:
        raise NdfError(f"cannot read {name}: no such file")
    if isinstance(name, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not path.parent.is_dir():
        return Source(name, name)
    raise NdfError(
        f"no data set {str(name)!r}: give digits, {', '.join(HUB_IDS)}, a file, a folder or a Hub id"
    )


def _in_file(path: Path) -> Readers:
    splits = ("train", "test") if {"train", "test"} <= formats.npz_splits(path) else ("train",)
    return {split: partial(formats.read_files, [path], split) for split in splits}


def _in_folder(folder: Path, names: list[str]) -> Readers:
    if not names:
        raise NdfError(f"{folder} is empty")
    card = (folder / "README.md").read_bytes() if "README.md" in names else b""
    images = [name for name in names if is_image(name)]
    others = [name for name in names if not is_image(name)]
    tables = [name for name in others if formats.suffix(Path(name)) in formats.SUFFIXES]
    if b"\nconfigs:" in card or (images and any(Path(name).stem == "metadata" for name in tables)):
        return _by_library(folder)

    named: dict[str | None, list[Path]] = {}
    for name in tables:
        named.setdefault(formats.split_of(name)[0], []).append(folder / name)
    in_classes = len({name.rpartition("/")[0] for name in images}) > 1 and len(images) > len(tables)
    listing = any(path.parent == folder for path in named.get("train", ()))
    if images and (not tables or (in_classes and not listing)):
        return _image_splits(folder, names, images)
    if len(tables) == 1 and "test" not in named:
        return _in_file(folder / tables[0])
    if not tables:
        return _by_library(folder)
    if "train" not in named and None in named:
        if len({re.sub(r"\d+", "", path.name) for path in named[None]}) > 1:
            raise NdfError(f"{folder} holds several data files; give one of them: {listed(tables)}")
        named["train"] = named.pop(None)
    for paths in (paths for split, paths in named.items() if split):
        if len({formats.suffix(path) for path in paths}) > 1:
            raise NdfError(f"{folder} holds a split in several formats; give one file: {listed(tables)}")
    return {split: partial(formats.read_files, paths, split) for split, paths in named.items() if split}


def _image_splits(folder: Path, names: list[str], images: list[str]) -> Readers:
    """A folder named `train` or `test` is a class, unless class folders are in it or all are named so."""
    nested = [name.split("/") for name in images if "/" in name]
    depth = 0
    while nested and all(len(parts) > depth + 3 and parts[depth] == nested[0][depth] for parts in nested):
        depth += 1  # an archive's own folder, around the splits
    tops = {"/".join(parts[: depth + 1]): formats.split_of(parts[depth])[0] for parts in nested}
    deep = any(len(parts) > depth + 2 and tops["/".join(parts[: depth + 1])] for parts in nested)
    if "train" not in tops.values() or not (deep or all(tops.values())):
        return {"train": lambda _: read_images(folder, names)}

    def read(split: str, _: Layout) -> Rows:
        within = tuple(f"{top}/" for top in tops if (tops[top] or top) == split)
        return read_images(folder, [name for name in names if name.startswith(within)])

    return {split or top: partial(read, split or top) for top, split in tops.items()}


def _by_library(place: Path | str) -> Readers:
    builder = hub.open_dataset(place)

    def read(split: str, _: Layout) -> Rows:
        return hub.read_split(builder, place, split)

    return {str(split): partial(read, str(split)) for split in builder.config.data_files}


def _read_digits(split: str, _: Layout) -> Rows:
    from sklearn.datasets import load_digits

    digits = load_digits()
    test, train = stratified(torch.from_numpy(digits.target), DIGITS_TEST, seed=0)
    rows = (test if split == "test" else train).numpy()
    pixels = (digits.images[rows] * 255 / 16).round().astype("uint8")
    columns = {"image": pixels, "label": pa.array(digits.target[rows])}
    return Rows(where=DIGITS, columns=columns, names=np.arange(len(rows)))
