"""Using a finished run on new inputs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ndf.data.decoding import encode, labels_of
from ndf.data.encoding.text import lengths_of
from ndf.data.native import BLOCK as NATIVE_BLOCK
from ndf.data.native import encode_native
from ndf.data.reading.new_inputs import read_inputs
from ndf.data.reading.objects import read_objects
from ndf.data.reading.rows import Layout, Rows, Say, silent
from ndf.data.tables.classes import UNLABELLED
from ndf.devices import find_device
from ndf.training.run_folder import load_run
from ndf.training.scoring import logits_of

BLOCK = 16_384  # Small images are decoded this many at a time, to bound the memory that they take.


class Classifier:
    """A finished run, loaded once and called many times.

    Its methods take inputs in memory, or a `Path`. To a text model a `str` is always a text, never a path.
    """

    def __init__(self, run: str | Path, *, learner: str | None = None, device: str = "auto") -> None:
        self._run, self._device = load_run(Path(run), learner), find_device(device)
        self._run.model.to(self._device)
        self.classes: list[str] = self._run.classes

    def probabilities(self, data: Any) -> np.ndarray:
        """Return [inputs, classes], in the order of `classes`."""
        return self._chances(self._read(data), silent).numpy()

    def predict(self, data: Any, *, probabilities: bool = False) -> dict[str, Any]:
        """`predictions` has each input's likeliest class; `accuracy` is None unless some have labels."""
        rows = self._read(data)
        notes = list(rows.notes)
        chances = self._chances(rows, notes.append)
        best = chances.max(1)
        labels = labels_of(rows, self._run.encoder.layout, self.classes, notes.append)
        labelled = int((labels != UNLABELLED).sum())
        accuracy = int((labels == best.indices.numpy()).sum()) / labelled if labelled else None
        if 0 < labelled < len(rows):
            notes.append(f"The accuracy is of the {labelled:,} inputs that have a label.")
        found = zip(rows.names.tolist(), best.indices.tolist(), best.values.tolist(), strict=True)
        predictions = [
            {"input": name, "label": self.classes[number], "probability": round(chance, 6)}
            for name, number, chance in found
        ]
        for prediction, row in zip(predictions, chances, strict=True) if probabilities else ():
            rounded = row.double().round(decimals=6).tolist()
            prediction["probabilities"] = dict(zip(self.classes, rounded, strict=True))
        return {"accuracy": accuracy, "predictions": predictions, "notes": notes}

    def read(self, name: str | Path, encoding: str | None = None, config: str | None = None) -> Rows:
        """Read a file, a folder or a data set's test split, for either method."""
        encoder = self._run.encoder
        return read_inputs(name, encoder.kind, replace(encoder.layout or Layout(), encoding=encoding), config)

    def _read(self, data: Any) -> Rows:
        if isinstance(data, Path) or (isinstance(data, str) and self._run.encoder.kind != "text"):
            return self.read(data)
        return data if isinstance(data, Rows) else read_objects(data, self._run.encoder)

    def _chances(self, rows: Rows, say: Say) -> Tensor:
        run, native, parts = self._run, self._run.learner.native, []
        step = len(rows) if run.encoder.kind != "image" else NATIVE_BLOCK if native else BLOCK
        for start in range(0, len(rows), step):
            block = rows.take(np.arange(start, min(start + step, len(rows))))
            inputs = encode_native(block, run.encoder, native) if native else encode(block, run.encoder, say)
            order = lengths_of(inputs).argsort() if run.learner.grouped else None
            inputs = inputs if order is None else inputs[order]
            logits = logits_of(run.model, inputs.to(self._device), run.learner.scored_at_once).cpu()
            parts.append(logits if order is None else logits[order.argsort()])
        return (torch.cat(parts) / run.temperature).softmax(1)


def predict(
    run: str | Path,
    data: Any,
    *,
    probabilities: bool = False,
    learner: str | None = None,
    device: str = "auto",
    encoding: str | None = None,
    config: str | None = None,
) -> dict[str, Any]:
    """Load a run and call it once. Here a `str` is a path or a data set's name, so texts go in a list."""
    classifier = Classifier(run, learner=learner, device=device)
    rows = classifier.read(data, encoding, config) if isinstance(data, str | Path) else data
    return classifier.predict(rows, probabilities=probabilities)
