"""A folder of images, with a folder for each class."""

import os
from collections.abc import Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

from ndf.data.reading.rows import Rows, counted, listed
from ndf.errors import NdfError

NOT_PICTURES = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")  # Pillow knows these, but cannot decode them


@cache
def _suffixes() -> tuple[str, ...]:
    formats = Image.registered_extensions().items()
    return tuple(suffix for suffix, name in formats if name in Image.OPEN and name not in NOT_PICTURES)


def is_image(name: str) -> bool:
    return name.lower().endswith(_suffixes())


def files_under(folder: Path) -> list[str]:
    """Relative names, sorted, without hidden files. Links are followed, but not in circles."""
    found: list[str] = []

    def visit(place: Path, prefix: str, above: set[Path]) -> None:
        if (real := place.resolve()) in above:
            return
        for entry in sorted(os.scandir(place), key=lambda entry: entry.name):
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            if entry.is_dir():
                visit(place / entry.name, f"{prefix}{entry.name}/", above | {real})
            else:
                found.append(prefix + entry.name)

    try:
        visit(folder, "", set())
    except OSError as error:
        raise NdfError(f"cannot read {error.filename}: {error.strerror}") from None
    return found


def read_images(folder: Path, names: Sequence[str]) -> Rows:
    """The class is the first folder in which the images' paths differ. With no such folder there is none."""
    images = [name for name in names if is_image(name)]
    if not images:
        raise NdfError(f"{folder} has no images")
    folders = [name.split("/")[:-1] for name in images]
    depth = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*folders, strict=False))))
    if depth and all(len(parts) == depth for parts in folders):
        depth -= 1
    classed = {name: parts[depth] for name, parts in zip(images, folders, strict=True) if len(parts) > depth}
    images = list(classed) or images
    columns = {"image": np.array([folder / name for name in images], object)}
    classes = sorted(set(classed.values()))
    if classed:
        columns["label"] = pa.array(classed.values(), pa.large_string())
    stray = sorted(set(names) - set(images))
    note = f"Skipped {counted(len(stray), 'file')}, not images in a class folder: {listed(stray, 4)}."
    return Rows(
        where=str(folder),
        columns=columns,
        names=np.array(images, object),
        unit="file",
        classes={"label": classes} if classed else {},
        notes=(note,) * bool(stray),
    )
