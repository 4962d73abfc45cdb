"""Reading inputs for a finished model: images, lines of text, a data file or a data set's test split."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from ndf.data.reading import sources
from ndf.data.reading.delimited import read_text
from ndf.data.reading.folders import is_image
from ndf.data.reading.rows import Layout, Rows


def read_inputs(name: str | Path, kind: str, layout: Layout, config: str | None) -> Rows:
    source, path = sources.find(name, config), Path(name).expanduser()
    single = isinstance(source.place, Path) and source.place.is_file()
    if single and is_image(path.name):
        return _images([path])
    if single and kind == "text" and path.suffix.lower() in (".txt", ""):
        text = read_text(path, layout.encoding)
        lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
        if not (layout.separator == "\t" and all("\t" in line for line in lines.values())):
            columns = {"text": pa.array(lines.values(), pa.large_string())}
            return Rows(where=str(path), columns=columns, names=np.array(list(lines)), unit="line")

    rows = source.read("test", layout)
    if rows.unit != "file":
        return rows
    everything = [file for file in source.files if is_image(file)]
    if len(source.splits) == 1 and len(rows) < len(everything):  # Some are outside any class folder.
        return _images([path / file for file in everything])
    return replace(rows, names=np.array([str(path / file) for file in rows.names], object), notes=())


def _images(paths: list[Path]) -> Rows:
    names = np.array(list(map(str, paths)), object)
    return Rows(where=names[0], columns={"image": np.array(paths, object)}, names=names, unit="file")
