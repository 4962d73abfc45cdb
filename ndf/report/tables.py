"""Results as tables and sentences, once, for the terminal, the page, the CSV and the docs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Row = Mapping[str, Any]
NONE = "–"
MOST_CLASSES = 20


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    shades: Sequence[Sequence[float]] = ()  # A page darkens each cell by this much, from 0 to 1.


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.{1 if seconds >= 1 else 2}f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _count(examples: float) -> str:
    return f"{examples / 1000:,.0f}k" if examples >= 10_000 else f"{examples:,.0f}"


def _points(value: float, margin: float | None, sign: str = "") -> str:
    return f"{100 * value:{sign}.2f}" + ("" if margin is None else f" ± {100 * margin:.2f}")


def times(row: Row, figure: str, interval: bool = True) -> str:
    speed = row[figure]
    if row["verdict"] == "more accurate":
        return "uniform never gets there"
    if speed["value"] is None:
        return (
            f"{speed['above']:.2f}× to uniform's best" if speed["above"] else f"under {speed['below']:.2f}×"
        )
    low, high = (
        f"{speed['low']:.2f}" if speed["low"] else "?",
        f"{speed['high']:.2f}" if speed["high"] else "?",
    )
    return f"{speed['value']:.2f}×" + (
        f" ({low} to {high})" if interval and (low, high) != ("?", "?") else ""
    )


def _stage_one(row: Row) -> str:
    if not row["stage_one_seconds"]:
        return NONE
    spent, reuses = duration(row["stage_one_seconds"]), row.get("reuses_to_repay")
    if "reuses_to_repay" not in row:
        return spent
    return f"{spent}, repaid in {reuses:,} runs" if reuses else f"{spent}, no saving shown"


def _name(row: Row) -> str:
    return row["policy"] + (" (keeps everything)" if row["keeps_everything"] else "")


def _gap(row: Row) -> str:
    stronger = any(c["epochs"] == row["epochs"] and not c["tuned"] for c in row.get("checked_against", ()))
    return _points(row["gap"], row["gap_margin"], "+") + (f" (at {row['control_lr']:g})" if stronger else "")


Column = tuple[str, str, Callable[[Row], str]]  # heading, the figure that it needs, the cell
_POLICY: Column = ("policy", "policy", _name)
_RATE: Column = ("rate", "lr", lambda r: f"{r['lr']:g}")
_ACCURACY: Column = ("accuracy %", "accuracy", lambda r: _points(r["accuracy"], r["accuracy_margin"]))
_LOG_LOSS: Column = ("log-loss", "log_loss", lambda r: f"{r['log_loss']:.3f}")
_TIME: Column = ("time", "train_seconds", lambda r: duration(r["train_seconds"]))
_SCORED: Column = ("scored", "examples_scored", lambda r: _count(r["examples_scored"]))
_END: list[Column] = [
    _SCORED,
    ("stage one", "policy", _stage_one),
    ("verdict", "verdict", lambda r: r["verdict"]),
]
_STRICT: list[Column] = [
    _POLICY,
    _RATE,
    _ACCURACY,
    _LOG_LOSS,
    ("against uniform", "gap", _gap),
    _TIME,
    ("speed-up, clock", "speedup_clock", lambda r: times(r, "speedup_clock")),
    ("speed-up, examples", "speedup_examples", lambda r: times(r, "speedup_examples", interval=False)),
    *_END,
]
_CONTROL: list[Column] = [
    ("epochs", "epochs", lambda r: f"{r['epochs']:g}"),
    _RATE,
    _ACCURACY,
    _LOG_LOSS,
    _TIME,
]
_PAPER: list[Column] = [
    _POLICY,
    ("seeds that got there", "reached", lambda r: str(r["reached"])),
    (
        "examples trained",
        "examples_trained",
        lambda r: " ± ".join(
            _count(r[k]) for k in ("examples_trained", "examples_margin") if r[k] is not None
        ),
    ),
    ("share of examples", "share_of_examples", lambda r: f"{r['share_of_examples']:.0%}"),
    ("share of time", "share_of_time", lambda r: f"{r['share_of_time']:.0%}"),
    _LOG_LOSS,
    *_END,
]


def _table(title: str, columns: Sequence[Column], rows: Sequence[Row]) -> Table:
    if not any("log_loss" in row for row in rows):
        columns = [column for column in columns if column is not _LOG_LOSS]
    cells = [[cell(row) if needs in row else NONE for _, needs, cell in columns] for row in rows]
    return Table(title, [heading for heading, _, _ in columns], cells)


def data_name(data: Row, joiner: str = ", ") -> str:
    labels = [f"labels from {data['labels']}"] if data["labels"] else []
    noise = [f"{data['label_noise']:.0%} wrong labels"] if data["label_noise"] else []
    return joiner.join([data["name"], *labels, *noise])


def comparison_tables(result: Row) -> list[Table]:
    settings, seeds = result["settings"], len(result["seeds"])
    what = f"{data_name(result['data'])}, {settings['learner']}"
    over = f"{seeds} seeds, 95% intervals" if seeds > 1 else "one seed"
    if result["protocol"] == "paper":
        title = (
            f"Paper protocol: {what}, to {result['target']:.1%} within {settings['epochs']:g} epochs, {over}"
        )
        return [_table(title, _PAPER, result["rows"])]
    return [
        _table(f"Strict protocol: {what}, {settings['epochs']:g} epochs, {over}", _STRICT, result["rows"]),
        _table("Uniform, tuned and decayed at each budget", _CONTROL, result["control"]),
    ]


def _reason(row: Row, result: Row) -> str:
    if row["keeps_everything"]:
        return " It keeps everything, so it is uniform."
    if "share_of_examples" in row:
        examples, time = row["share_of_examples"], row["share_of_time"]
        return f" It used {examples:.0%} of uniform's examples and {time:.0%} of its time."
    if "speedup_clock" not in row:
        return ""
    if row["verdict"] == "more accurate":
        longest = row.get("checked_against", result["control"])[-1]
        return (
            f" Uniform never gets there in up to {longest['epochs']:g} epochs; "
            f"its best is {100 * row['gap_to_best_control']:.2f} points lower."
        )
    return f" Its speed-up on the clock is {times(row, 'speedup_clock')}."


def _caveats(row: Row) -> str:
    text = ""
    if stronger := [control for control in row.get("checked_against", ()) if not control["tuned"]]:
        runs = "; ".join("{accuracy:.2%} at rate {lr:g} in {epochs:g} epochs".format(**c) for c in stronger)
        text += f" It is measured against uniform at rates that beat the tuned ones: {runs}."
    if row.get("worse_probabilities"):
        ours, uniform = row["log_loss"], row["log_loss"] - row["log_loss_gap"]
        text += f" Its probabilities got worse: log-loss is {ours:.3f} against uniform's {uniform:.3f}."
    return text


def overlap_note(result: Row) -> str:
    count = result.get("test_examples_in_training")
    what = "example also occurs" if count == 1 else "examples also occur"
    return f" {count:,} test {what} in training, which can flatter the accuracy." if count else ""


def verdict(result: Row) -> str:
    lines = [
        f"{row['policy']}: {row['verdict']}.{_reason(row, result)}{_caveats(row)}"
        for row in result["rows"][1:]
    ]
    if result["rows"][0]["verdict"] != "control":
        lines.append("Uniform missed the target; raise --epochs or lower --target.")
    if len(result["seeds"]) == 1:
        lines.append("One seed cannot show a difference; use --seeds 3 or more.")
    if lines and (note := overlap_note(result)):
        lines.append(note.strip())
    return "\n".join(lines) or "Only uniform was run, so there is no measurable gain to report."


def flat_rows(result: Row) -> list[dict[str, Any]]:
    """Every single figure of each row, for a spreadsheet."""
    rows = []
    for row in result["rows"]:
        flat = {name: value for name, value in row.items() if not isinstance(value, list | dict)}
        for name in ("speedup_clock", "speedup_examples"):
            flat |= {f"{name}_{part}".removesuffix("_value"): x for part, x in row.get(name, {}).items()}
        rows.append(flat)
    names = [name for name in dict.fromkeys(name for row in rows for name in row) if name != "selection"]
    return [{name: row.get(name) for name in names} for row in rows]


def keep_tables(keeps: Row) -> list[Table]:
    """There is one table for each kind of run that the policy treats differently."""
    header = ["the label's probability", *(f"at {progress:.0%}" for progress in keeps["progress"])]
    levels = keeps["label_probability"]
    names = [
        f"{p:g}" + {0: " (hard, or wrong)", len(levels) - 1: " (easy)"}.get(n, "")
        for n, p in enumerate(levels)
    ]
    return [
        Table(
            f"{keeps['meaning']}, as the run goes on{kind and ', '}{kind}",
            header,
            [[name, *map("{:.0%}".format, row)] for name, row in zip(names, keeps[grid], strict=True)],
            shades=[[0.0, *row] for row in keeps[grid]],
        )
        for grid, kind in zip(("keep", "keep_otherwise"), keeps.get("climates", [""]), strict=False)
    ]


def _worst(title: str, classes: Sequence[Row], key: Callable[[Row], float]) -> tuple[str, Sequence[Row]]:
    """Of many classes, a table shows those with the lowest key."""
    if len(classes) <= MOST_CLASSES:
        return title, classes
    return f"{title}, the worst {MOST_CLASSES} of {len(classes):,}", sorted(classes, key=key)[:MOST_CLASSES]


def class_table(classes: Sequence[Row]) -> Table:
    title, shown = _worst("Test results by class", classes, lambda row: row["accuracy"])
    rows = [
        [
            row["class"],
            f"{row['examples']:,}",
            NONE if row.get("precision") is None else f"{row['precision']:.1%}",
            f"{row['accuracy']:.1%}",
        ]
        for row in shown
    ]
    return Table(title, ["class", "examples", "precision", "recall"], rows)


def confusion_table(classes: Sequence[Row]) -> Table:
    """A matrix, or for many classes its largest entries off the diagonal."""
    cells = [(row["class"], *cell) for row in classes for cell in row["predicted_as"].items()]
    names = list(dict.fromkeys([row["class"] for row in classes] + [cell[1] for cell in cells]))
    if len(names) > MOST_CLASSES:
        worst = sorted((cell for cell in cells if cell[0] != cell[1]), key=lambda cell: -cell[2])
        rows = [[label, answer, f"{count:,}"] for label, answer, count in worst[:MOST_CLASSES]]
        return Table("The commonest confusions", ["label", "the model's answer", "examples"], rows)
    counts = [[row["predicted_as"].get(name, 0) for name in names] for row in classes]
    return Table(
        "Confusion matrix: labels down, answers across",
        ["", *names],
        [[row["class"], *map("{:,}".format, line)] for row, line in zip(classes, counts, strict=True)],
        shades=[[0.0, *(count / sum(line) for count in line)] for line in counts],
    )


def suspects_table(classes: Sequence[Row]) -> Table:
    def share(row: Row) -> float:
        return float(row["suspects"] / max(row["examples"], 1))

    title, shown = _worst("Suspect labels by class", classes, lambda row: -share(row))
    rows = [
        [row["class"], f"{row['examples']:,}", f"{row['suspects']:,}", f"{share(row):.1%}"] for row in shown
    ]
    return Table(title, ["label", "examples", "suspect", "share"], rows)


def facts(title: str, values: Row) -> Table:
    """Names and plain values. Long lists and nested records are left to the JSON."""

    def text(value: Any) -> str:
        if isinstance(value, list | tuple):
            return ", ".join(map(text, value)) or NONE
        return NONE if value is None else f"{value:,}" if type(value) is int else str(value)

    def plain(value: Any) -> bool:
        return not isinstance(value, dict) and not (isinstance(value, list) and len(value) > 16)

    return Table(title, [], [[name.replace("_", " "), text(v)] for name, v in values.items() if plain(v)])


def policy_facts(metadata: Row) -> Table:
    about = metadata["about"]
    data = about.get("data")
    long = ("returns", "uniform_returns", "finding", "tasks")
    shown = {name: value for name, value in about.items() if name not in long}
    return facts("Policy", {**metadata, "trained on": data and data_name(data), **shown})
