"""Tables of images are mapped from an Arrow file on disk, so that their size does not count as memory."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from ndf.data.cache import cache_folder

BATCH = 256  # Rows with images are read this many at a time.


def is_image_type(kind: Any) -> bool:
    """Tell whether an Arrow type holds encoded images: as bytes, or in the record that `datasets` writes."""
    is_record = pa.types.is_struct(kind) and {field.name for field in kind} == {"bytes", "path"}
    return is_record or pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def has_images(schema: Any) -> bool:
    return any(map(is_image_type, schema.types))


def mapped(parts: Iterable[Any], schema: Any) -> Any:
    """Join tables or record batches. The file has no name once it is mapped, so nothing is left behind."""
    scratch = None
    with suppress(OSError):  # The cache is tried first, since the usual temporary folder may be in memory.
        cache_folder().mkdir(parents=True, exist_ok=True)
        scratch = TemporaryDirectory(dir=cache_folder(), ignore_cleanup_errors=True)
    with scratch or TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = str(Path(folder) / "rows.arrow")
        with pa.OSFile(path, "wb") as file, pa.ipc.new_stream(file, schema) as writer:
            for part in parts:
                writer.write(part)
        with pa.memory_map(path) as file:
            return pa.ipc.open_stream(file).read_all()
