"""Using a finished run on new inputs."""

from pathlib import Path
from typing import Any

import numpy as np

from ndf.data.decoding import encode
from ndf.data.labels import UNLABELLED, later_labels
from ndf.data.reading.new_inputs import read_inputs
from ndf.data.tables.columns import later_label
from ndf.training.devices import find_device
from ndf.training.run_folder import load_run
from ndf.training.scoring import logits_of

BLOCK = 16_384  # inputs decoded at a time


def predict(
    run: str | Path, data: str | Path, *, learner: str | None = None, device: str = "auto"
) -> dict[str, Any]:
    """`predictions` has each input's likeliest class; `accuracy` is None unless some inputs have labels."""
    finished, place = load_run(Path(run), learner), find_device(device)
    rows = read_inputs(data, finished.encoder)
    model, notes = finished.model.to(place), list(rows.notes)
    chances, numbers = [], []
    for start in range(0, len(rows), BLOCK):
        block = rows.take(np.arange(start, min(start + BLOCK, len(rows))))
        best = logits_of(model, encode(block, finished.encoder, notes.append).to(place)).softmax(1).max(1)
        chances += best.values.tolist()
        numbers += best.indices.tolist()
    accuracy = None
    if label := later_label(rows, finished.encoder.layout):
        labels = later_labels(rows, label, finished.classes, notes.append, required=False)
        if labelled := int((labels != UNLABELLED).sum()):
            accuracy = int((labels == numbers).sum()) / labelled
            notes += [f"The accuracy is of the {labelled:,} inputs that have a label."] * (
                labelled < len(rows)
            )
    predictions = [
        {"input": name, "label": finished.classes[number], "probability": round(chance, 6)}
        for name, number, chance in zip(rows.names.tolist(), numbers, chances, strict=True)
    ]
    return {"accuracy": accuracy, "predictions": predictions, "notes": notes}
