"""Keeping decoded splits in the user's cache folder, because the source may be read-only."""

import json
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import platformdirs
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ndf import files

DECODER_VERSION = 9  # Raise it when decoding changes, so that old entries are not read.

Entry = tuple[dict[str, Tensor], dict[str, Any]]


def cache_folder() -> Path:
    return Path(os.environ.get("NDF_CACHE") or platformdirs.user_cache_dir("ndf"))


def cache_path(key: Any, suffix: str) -> Path:
    return cache_folder() / f"{files.digest([DECODER_VERSION, key])}.{suffix}"


def cached(key: Any, decode: Callable[[], Entry]) -> Entry:
    """Return the entry for `key`, decoding it if need be. One that is marked "volatile" is not kept."""
    folder, path = cache_folder(), cache_path(key, "safetensors")
    # A missing or damaged entry is decoded again; a cache that cannot be written only costs time.
    with suppress(OSError, SafetensorError, ValueError, KeyError, TypeError), safe_open(path, "pt") as file:
        about, checksum = json.loads(file.metadata()["ndf"])
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _checksum(tensors, about) == checksum:
            return tensors, about
    tensors, about = decode()
    if not about.get("volatile"):
        # `files.write` would need the whole entry in memory a second time.
        with suppress(OSError, SafetensorError):
            folder.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=folder) as scratch:
                partial = Path(scratch) / path.name
                save_file(tensors, partial, {"ndf": json.dumps([about, _checksum(tensors, about)])})
                partial.replace(path)
    return tensors, about


def _checksum(tensors: dict[str, Tensor], about: dict[str, Any]) -> str:
    parts = {name: (str(t.dtype), t.shape, zlib.crc32(t.numpy().ravel().data)) for name, t in tensors.items()}
    return files.digest([parts, about])
