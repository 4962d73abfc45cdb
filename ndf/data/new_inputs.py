"""Inputs for a finished model: image files, lines of text, or a data set's test split."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from ndf.data import sources
from ndf.data.sources import Raw
from ndf.errors import NdfError


def read_inputs(name: str | Path, kind: str) -> tuple[Sequence[str | int], Raw]:
    """Each input's name (a file, a line number or a row), and the inputs."""
    path = Path(name).expanduser()
    built_in = isinstance(name, str) and name.lower() in (sources.DIGITS, *sources.HUB_IDS)
    has_splits = (path / "train").is_dir() and (path / "test").is_dir()
    if kind == "image" and not built_in and not has_splits and (images := _image_files(path)):
        return [str(image) for image in images], Raw(kind, images, [], [])
    if kind == "text" and not built_in and path.is_file():
        lines = _lines(path)
        return list(lines), Raw(kind, list(lines.values()), [], [])
    raw = sources.find(name).read("test")
    if raw.kind != kind:
        raise NdfError(f"{name} holds {raw.kind}s, but this model reads {kind}s")
    return range(len(raw.inputs)), raw


def _image_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    readable = {suffix for suffix, format_ in Image.registered_extensions().items() if format_ in Image.OPEN}
    found = (file for file in path.rglob("*") if file.suffix.lower() in readable and file.is_file())
    return sorted(file for file in found if not any(p.startswith(".") for p in file.relative_to(path).parts))


def _lines(path: Path) -> dict[int, str]:
    if path.suffix.lower() not in (".txt", ""):
        raise NdfError(f"{path}: this model reads a .txt file with one text a line, or a data set's folder")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise NdfError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    if not lines:
        raise NdfError(f"{path} has no text")
    return lines
