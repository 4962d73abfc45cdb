"""Inputs for a finished model: image files, lines of text, a data file, or a data set's test split."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from ndf.data.encoding.encoders import Encoder
from ndf.data.reading import sources
from ndf.data.reading.delimited import read_text
from ndf.data.reading.folders import is_image
from ndf.data.reading.rows import Layout, Rows


def read_inputs(name: str | Path, encoder: Encoder) -> Rows:
    source, layout, path = sources.find(name), encoder.layout or Layout(), Path(name).expanduser()
    single = isinstance(source.place, Path) and source.place.is_file()
    if single and is_image(path.name):
        return _images([path])
    if single and encoder.kind == "text" and path.suffix.lower() in (".txt", ""):
        lines = {number: line for number, line in enumerate(read_text(path).split("\n"), 1) if line.strip()}
        if not (layout.separator == "\t" and all("\t" in line for line in lines.values())):
            columns = {"text": pa.array(lines.values(), pa.large_string())}
            return Rows(where=str(path), columns=columns, names=np.array(list(lines)), unit="line")

    rows = source.read("test", layout)
    if rows.unit != "file":
        return rows
    everything = [file for file in source.files if is_image(file)]
    if len(source.splits) == 1 and len(rows) < len(everything):  # some are outside any class folder
        return _images([path / file for file in everything])
    return replace(rows, names=np.array([str(path / file) for file in rows.names], object), notes=())


def _images(paths: list[Path]) -> Rows:
    names = np.array(list(map(str, paths)), object)
    return Rows(where=names[0], columns={"image": np.array(paths, object)}, names=names, unit="file")
