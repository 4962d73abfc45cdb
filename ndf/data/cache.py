"""Decoded splits, kept in the user's cache folder because the source may be read-only."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from ndf import files
from ndf.data.dataset import Split

DECODER_VERSION = 1  # raise it when decoding changes, so that old entries are not read

Entry = tuple[Split, dict[str, Any]]


def cached(key: Any, decode: Callable[[], Entry]) -> Entry:
    folder = Path(os.environ.get("NDF_CACHE") or platformdirs.user_cache_dir("ndf"))
    path = folder / f"{files.digest([DECODER_VERSION, key])}.safetensors"
    # A missing or damaged entry is decoded again; a cache that cannot be written only costs time.
    with suppress(OSError, SafetensorError, ValueError, KeyError, TypeError), safe_open(path, "pt") as file:
        about = json.loads(file.metadata()["ndf"])
        split = Split(file.get_tensor("inputs"), file.get_tensor("labels"))
        if split.fingerprint() == about["fingerprint"]:
            return split, about
    split, about = decode()
    metadata = {"ndf": json.dumps({**about, "fingerprint": split.fingerprint()})}
    with suppress(OSError):
        files.write(path, save({"inputs": split.inputs, "labels": split.labels}, metadata))
    return split, about
