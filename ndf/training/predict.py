"""Using a finished run on new inputs."""

from pathlib import Path
from typing import Any

from ndf.data.new_inputs import read_inputs
from ndf.training.devices import find_device
from ndf.training.run_folder import load_run
from ndf.training.scoring import logits_of

BLOCK = 16_384  # inputs decoded at a time


def predict(run: str | Path, data: str | Path, *, device: str = "auto") -> dict[str, Any]:
    """`predictions` has each input's likeliest class; `accuracy` is None unless the inputs have labels."""
    finished, place = load_run(Path(run)), find_device(device)
    names, raw = read_inputs(data, finished.encoder.kind)
    model = finished.model.to(place)
    predictions = []
    for start in range(0, len(names), BLOCK):
        inputs = finished.encoder.encode(raw.inputs[start : start + BLOCK]).to(place)
        chances, numbers = logits_of(model, inputs).softmax(1).max(1)
        predictions += [
            {"input": name, "label": finished.classes[number], "probability": round(chance, 6)}
            for name, number, chance in zip(names[start:], numbers.tolist(), chances.tolist(), strict=False)
        ]
    right = [row["label"] == label for row, label in zip(predictions, raw.labels, strict=False)]
    return {"accuracy": sum(right) / len(right) if right else None, "predictions": predictions}
