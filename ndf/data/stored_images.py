"""Images that stay on disk, already decoded and resized, and are read a batch at a time."""

import math
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from ndf.data.reading.memory import amount
from ndf.errors import NdfError


@dataclass(frozen=True)
class StoredImages:
    path: Path
    shape: tuple[int, ...]  # The file holds uint8 pixels of this shape, and nothing else.
    rows: Tensor

    @classmethod
    def at(cls, path: Path, shape: tuple[int, ...], blocks: Callable[[], Iterator[Tensor]]) -> "StoredImages":
        """Open the file, after writing `blocks` to it if it is not there whole."""
        size = math.prod(shape)
        if not path.is_file() or path.stat().st_size != size:
            try:
                _write(path, size, blocks)
            except OSError as error:
                raise NdfError(
                    f"cannot keep {amount(size)} of resized images in {path.parent}: "
                    f"{error.strerror or error}; set NDF_CACHE to another folder, or lower --image-size"
                ) from None
        return cls(path, shape, torch.arange(shape[0]))

    def take(self, rows: Tensor) -> "StoredImages":
        return replace(self, rows=self.rows[rows.cpu()])

    def read(self) -> Tensor:
        pixels = np.memmap(self.path, np.uint8, "r", shape=self.shape)
        return torch.from_numpy(np.asarray(pixels)[self.rows.numpy()])


def _write(path: Path, size: int, blocks: Callable[[], Iterator[Tensor]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if size > (free := shutil.disk_usage(path.parent).free):
        raise OSError(f"only {amount(free)} is free")
    with TemporaryDirectory(dir=path.parent) as scratch:
        with (partial := Path(scratch) / path.name).open("wb") as file:
            for block in blocks():
                file.write(block.numpy().data)
        partial.replace(path)
