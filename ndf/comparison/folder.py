"""A comparison's output folder. A file there is replaced only if ndf wrote it and nobody has changed it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ndf import files
from ndf.errors import NdfError

RESULTS = "results.json"
RUNS = "ndf-runs"
WRITTEN = f"{RUNS}/written.json"  # This file lists the hash of every output that ndf has written.


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    if not (folder / RUNS).is_dir() and any(path.name != files.LOCK for path in folder.glob("*")):
        raise NdfError(f"{folder} is not empty and holds no comparison; choose another --out")
    with files.claim(folder):
        (folder / RUNS).mkdir(exist_ok=True)
        yield


def publish(draft: Path, folder: Path) -> None:
    """Copy the outputs in `draft` to `folder`, keeping the previous results and removing their plots."""
    new = {folder / path.relative_to(draft): path for path in draft.rglob("*") if path.is_file()}
    written = files.read_json(folder / WRITTEN) if (folder / WRITTEN).exists() else []
    for path in new:
        if path.exists() and _hash(path) not in written:
            raise NdfError(f"ndf will not replace {path}; move it and run again, which repeats no training")
    files.write_json(folder / WRITTEN, sorted({*written, *map(_hash, new.values())}))
    if (previous := folder / RESULTS).exists() and _hash(previous) != _hash(draft / RESULTS):
        earlier = folder / "earlier" / f"results-{_hash(previous)}.json"
        if not earlier.exists():
            files.write(earlier, previous.read_bytes())
    for path in folder.glob("plots/*.png"):
        if _hash(path) in written:
            path.unlink()
    for path, source in new.items():
        files.write(path, source.read_bytes())


def _hash(path: Path) -> str:
    return files.digest([path.name, path.read_bytes().hex()])
