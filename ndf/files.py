"""Writing results so that a crash leaves the old file or the new one, never half of either."""

import csv
import hashlib
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ndf.errors import NdfError

LOCK, PARTIAL = ".ndf.lock", ".ndf-partial"


def write(path: Path, content: bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:  # The message must name the real file, not the partial one.
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def json_text(value: Any) -> str:
    return json.dumps(value, indent=1, allow_nan=False) + "\n"


def write_json(path: Path, value: Any) -> None:
    write(path, json_text(value))


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def inert(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula and not re.fullmatch(r"-\d+(\.\d+)?", value) else value


def csv_text(rows: Sequence[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(rows[0])
    writer.writerows(map(inert, row.values()) for row in rows)
    return text.getvalue()


def digest(value: Any) -> str:
    """A short, stable name for a JSON-able value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def refuse_inputs(outputs: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    """No output may be an input, whatever name or link it goes by."""
    read = [path for path in inputs if path and path.exists()]
    for output in outputs:
        if output.exists() and any(map(output.samefile, read)):
            raise NdfError(f"{output} is an input of this command; choose another --out")


def refuse_existing(path: Path, overwrite: bool, ours: Callable[[Path], bool]) -> None:
    """`overwrite` allows replacing only an empty file, or one that `ours` recognises as ndf's output."""
    if path.is_dir():
        raise NdfError(f"{path} is a folder; --out needs a file name")
    if path.exists() and not (path.is_file() and (not path.stat().st_size or ours(path))):
        raise NdfError(f"{path} already exists and this command did not write it; choose another --out")
    if path.exists() and not overwrite:
        raise NdfError(f"{path} already exists; choose another --out, or pass --overwrite")


@contextmanager
def claim(folder: Path | None, lock_name: str = LOCK) -> Iterator[None]:
    """Hold an output for one command. An unwritable or busy one fails here, before any training."""
    if folder is None:
        yield
        return
    lock = FileLock(folder / lock_name, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise NdfError(f"another ndf command is writing to the same --out in {folder}") from None
    except OSError as error:
        raise NdfError(f"cannot write to {folder}: {error.strerror}") from None
    try:
        for left in folder.glob(f".*{PARTIAL}") if lock_name == LOCK else ():  # A killed command left these.
            left.unlink()
        yield
    finally:
        (folder / lock_name).unlink(missing_ok=True)
        lock.release()
