"""The report's plots. Each function draws on the axes that it is given."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CONTROL_COLOUR = "#555555"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255", "#999933")
MOST_CLASSES = 30

Line = Sequence[Sequence[float]]  # (x, accuracy) points of one seed


def _legend(axes: "Axes", entries: Mapping[str, Any], **place: Any) -> None:
    axes.legend(list(entries.values()), [name[:32] for name in entries], fontsize=8, frameon=False, **place)


def accuracy_curves(axes: "Axes", methods: Mapping[str, Sequence[Line]], x_name: str, y_name: str) -> None:
    """Each method's mean over seeds, in a band from its lowest seed to its highest."""
    entries, colours = {}, iter(COLOURS * len(methods))
    for name, lines in methods.items():
        colour = CONTROL_COLOUR if name == "uniform" else next(colours)
        if lines:
            shortest = min(map(len, lines))  # runs that stop at a target differ in length
            x, y = np.array([line[:shortest] for line in lines]).T
            (entries[name],) = axes.plot(x.mean(1), 100 * y.mean(1), color=colour, marker=".", markersize=4)
            axes.fill_between(
                x.mean(1), 100 * y.min(1), 100 * y.max(1), color=colour, alpha=0.18, linewidth=0
            )
    axes.set(xlabel=x_name, ylabel=y_name)
    axes.locator_params(axis="x", nbins=6)
    _legend(axes, entries, loc="lower right")


def final_accuracies(axes: "Axes", result: Mapping[str, Any], cost: str, x_name: str) -> None:
    """Where each method ends, against the control's runs of several lengths."""

    def draw(rows: Sequence[Mapping[str, Any]], colour: str) -> Any:
        mean = np.array([100 * row["accuracy"] for row in rows])
        seeds = 100 * np.array([row["accuracies"] for row in rows])
        spread = np.abs([mean - seeds.min(1), seeds.max(1) - mean])
        return axes.errorbar([row[cost] for row in rows], mean, spread, color=colour, marker="o", capsize=3)

    entries = {"uniform": draw(result["control"], CONTROL_COLOUR)}
    for row, colour in zip(result["rows"][1:], COLOURS * len(result["rows"]), strict=False):
        if "accuracy" in row:
            entries[row["policy"]] = draw([row], colour)
    axes.set(xlabel=x_name, ylabel="final test accuracy, %")
    axes.locator_params(axis="x", nbins=6)
    _legend(axes, entries)


def returns(axes: "Axes", searched: Sequence[float], uniform: Sequence[float]) -> None:
    window = max(1, len(searched) // 16)
    smooth = np.convolve(searched, np.ones(window) / window, "valid")
    entries = {
        "episode": axes.scatter(range(1, len(searched) + 1), searched, s=6, color=COLOURS[5]),
        "running mean": axes.plot(range(window, len(searched) + 1), smooth, color=COLOURS[0])[0],
        "uniform": axes.axhline(float(np.mean(uniform)), color=CONTROL_COLOUR),
    }
    axes.axhspan(min(uniform), max(uniform), color=CONTROL_COLOUR, alpha=0.15, linewidth=0)
    axes.set(xlabel="episode", ylabel="discounted return")
    _legend(axes, entries, loc="lower right")


def policy_loss(axes: "Axes", methods: Mapping[str, Sequence[Sequence[Mapping[str, Any]]]]) -> None:
    """One line a seed."""
    entries = {}
    for (name, seeds), colour in zip(methods.items(), COLOURS, strict=False):
        for updates in seeds:
            steps, losses = zip(*((update["step"], update["policy_loss"]) for update in updates), strict=True)
            (entries[name],) = axes.plot(steps, losses, color=colour, marker=".", linewidth=1)
    axes.set(xlabel="step", ylabel="policy loss")
    _legend(axes, entries)


def draws(axes: "Axes", updates: Sequence[Mapping[str, Any]]) -> None:
    """In the first window between updates and in the last, beside independent uniform draws."""
    from scipy.stats import poisson

    entries: dict[str, Any] = {}
    for name, update, side in (("first", updates[0], 0), ("last", updates[-1], 1)):
        counts = np.array(update["draws"])
        times = np.arange(len(counts))
        entries[f"{name} 100 steps"] = axes.bar(
            times + 0.4 * side - 0.2, counts, 0.4, color=COLOURS[side], log=True
        )
    expected = counts.sum() * poisson.pmf(times, counts @ times / counts.sum())
    (entries["uniform draws"],) = axes.plot(times, expected, "o", color=CONTROL_COLOUR)
    axes.set(xlabel="times drawn", ylabel="examples", ylim=(0.5, None))
    _legend(axes, entries)


def drops(axes: "Axes", selection: Mapping[str, Any]) -> None:
    offered, kept = np.array(selection["by_difficulty"]).T  # each [bucket, phase]
    phases = offered.shape[1]
    middles, floor, entries = (np.arange(phases) + 0.5) * 100 / phases, np.zeros(phases), {}
    shades = ("#c6dbef", "#6baed6", "#2171b5", "#fdae6b", "#e6550d", "#7f2704", "#999999")
    for name, dropped, shade in zip(selection["buckets"], offered - kept, shades, strict=True):
        if dropped.any():
            entries[name] = axes.bar(middles, dropped, 90 / phases, bottom=floor, color=shade)
            floor = floor + dropped
    axes.set(xlabel="progress through the run, %", ylabel="examples dropped", xlim=(0, 100))
    _legend(axes, entries, title="p(label)", title_fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))


def keep_by_class(axes: "Axes", selection: Mapping[str, Any], classes: Sequence[str]) -> None:
    offered, kept = np.array(selection["by_class"]).T
    rate = 100 * kept / np.maximum(offered, 1)
    shown = np.array([row for row in np.argsort(rate, kind="stable") if offered[row]][:MOST_CLASSES])
    axes.barh(range(len(shown)), rate[shown], color=COLOURS[0])
    axes.set_yticks(
        range(len(shown)), [classes[row][:24] for row in shown], fontsize=9 if len(shown) < 16 else 6
    )
    cut = f" (the {MOST_CLASSES} least kept classes)" if len(classes) > MOST_CLASSES else ""
    axes.set(xlabel=f"kept, % of offers{cut}", xlim=(0, 100))
