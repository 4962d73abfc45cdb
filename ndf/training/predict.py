"""Using a finished run on new inputs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ndf.data.decoding import encode, labels_of
from ndf.data.reading.new_inputs import read_inputs
from ndf.data.reading.rows import Layout
from ndf.data.tables.classes import UNLABELLED
from ndf.devices import find_device
from ndf.training.run_folder import load_run
from ndf.training.scoring import logits_of

BLOCK = 16_384  # Images are decoded this many at a time, to bound the memory that they take.


def predict(
    run: str | Path,
    data: str | Path,
    *,
    learner: str | None = None,
    device: str = "auto",
    encoding: str | None = None,
    config: str | None = None,
) -> dict[str, Any]:
    """`predictions` has each input's likeliest class; `accuracy` is None unless some inputs have labels."""
    finished, place = load_run(Path(run), learner), find_device(device)
    encoder = finished.encoder
    rows = read_inputs(data, encoder.kind, replace(encoder.layout or Layout(), encoding=encoding), config)
    model, notes = finished.model.to(place), list(rows.notes)
    chances, numbers = [], []
    step = BLOCK if encoder.kind == "image" else len(rows)
    for start in range(0, len(rows), step):
        block = rows.take(np.arange(start, min(start + step, len(rows))))
        logits = logits_of(model, encode(block, encoder, notes.append).to(place))
        best = (logits / finished.temperature).softmax(1).max(1)
        chances += best.values.tolist()
        numbers += best.indices.tolist()
    labels = labels_of(rows, encoder.layout, finished.classes, notes.append)
    labelled = int((labels != UNLABELLED).sum())
    accuracy = int((labels == numbers).sum()) / labelled if labelled else None
    if 0 < labelled < len(rows):
        notes.append(f"The accuracy is of the {labelled:,} inputs that have a label.")
    predictions = [
        {"input": name, "label": finished.classes[number], "probability": round(chance, 6)}
        for name, number, chance in zip(rows.names.tolist(), numbers, chances, strict=True)
    ]
    return {"accuracy": accuracy, "predictions": predictions, "notes": notes}
