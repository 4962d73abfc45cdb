"""Finding repeated examples, which must not end up on both sides of a held-out share."""

import math
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ndf.data.reading import cells
from ndf.data.reading.rows import Rows, is_images
from ndf.data.tables.columns import ID_NAME, PROSE, counts_rows, mean_words

ROOM = 20  # possible rows for each real one; with fewer, equal rows come by chance


def copies(rows: Rows, label: str) -> np.ndarray:
    """A number for each row, shared by rows with the same image, the same text or the same cells."""
    inputs = {name: column for name, column in rows.columns.items() if name != label}
    for name, column in inputs.items():
        if is_images(column):
            return cells.distinct(pa.array(map(_digest, column), pa.string(), size=len(rows)))[1]
        if cells.is_string(column) and mean_words(column, name) >= PROSE:
            values, places = cells.distinct(column)
            if len(values) > len(rows) / 10:  # texts that repeat more are categories
                return places

    groups, variety = np.zeros(len(rows), np.int64), []
    for name, column in inputs.items():
        values, places = cells.distinct(column)
        if len(values) == len(rows):
            if ID_NAME.search(name) or counts_rows(values[: cells.SAMPLE], len(rows)):
                continue
            return np.arange(len(rows))
        variety.append(len(values))
        groups = (
            pa.array(groups * len(values) + places).dictionary_encode().indices.to_numpy().astype(np.int64)
        )
    return groups if math.prod(variety) > ROOM * len(rows) else np.arange(len(rows))


def _digest(image: Any) -> str:
    content = image.read_bytes() if isinstance(image, Path) else image
    return sha256(content.tobytes() if isinstance(content, np.ndarray) else content or b"").hexdigest()
