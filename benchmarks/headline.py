"""The README's plot."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.common import recorded
from ndf.report import plots

PANELS = {"mnist": "MNIST", "mnist-noisy-long": "MNIST, 30% wrong labels", "cifar10": "CIFAR-10"}
SHOWN = ("uniform", "general", "infobatch")


def draw(path: Path) -> None:
    figure = Figure(figsize=(10, 2.9), dpi=110, layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, len(PANELS)), PANELS.items(), strict=True):
        result = recorded(name)
        shown = {
            "rows": [row for row in result["rows"] if row["policy"] in SHOWN],
            "control": [row for row in result["control"] if row["epochs"] >= result["settings"]["epochs"]],
        }
        plots.final_accuracies(axes, shown, "train_seconds", "seconds of training, one core")
        axes.set_title(title)
        axes.get_legend().set_visible(name == "mnist")
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)
