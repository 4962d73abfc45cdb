"""The results page's sections on users' own loops and labels."""

from statistics import fmean

from benchmarks.common import recorded
from benchmarks.formatting import command, markdown, points, spread
from ndf.report.tables import NONE, Table, duration

NOISY = {"mnist-noisy": "MNIST, 30% wrong labels", "cifar10n": "CIFAR-10N, `worse_label`"}


def suspects() -> list[str]:
    rows = []
    for work, title in NOISY.items():
        runs = recorded(f"suspects-{work}")["runs"]
        theirs = {
            name: fmean(run["cleanlab_auroc"][name] for run in runs) for name in runs[0]["cleanlab_auroc"]
        }
        best = max(theirs, key=theirs.__getitem__)
        seconds = {
            name: fmean(run[f"{name}_seconds"] for run in runs) for name in ("train", "call", "cleanlab")
        }
        rows.append(
            [
                title,
                spread([run["auroc"] for run in runs], ".4f"),
                f"{theirs['self_confidence']:.4f}",
                f"{theirs[best]:.4f} (`{best}`)",
                duration(seconds["cleanlab"]),
                *(
                    f"{duration(seconds[name])}, {seconds[name] / seconds['cleanlab']:.1%}"
                    for name in ("train", "call")
                ),
            ]
        )
    header = [
        "labels",
        "ndf",
        "cleanlab's default",
        "its best",
        "its time",
        "ndf's training",
        "the whole call",
    ]
    head = f"""\
## Suspect labels

{command("suspects")}. Both sides train the default learner in our loop, for 4 uniform epochs on one thread:
ndf once, and cleanlab on each of five folds. The whole call adds the score, the tests and the report.
"""
    return [head, markdown(Table("AUROC for the wrong labels, over three seeds", header, rows))]


def select() -> list[str]:
    rows = [
        [
            str(row["workers"]),
            *(f"{1000 * fmean(row[name]):.1f}" for name in ("stock", "select")),
            spread(
                [ours / stock - 1 for ours, stock in zip(row["select"], row["stock"], strict=True)], "+.1%"
            ),
        ]
        for row in recorded("costs")["select"]
    ]
    head = f"""\
## `ndf.select` in a stock loop

{command("costs")}. The convnet in float32 on CIFAR-10 with torchvision's transforms, under `general`. The two
loops take steps in turn. These steps are all in the first pass, which scores nothing;
[the last table of times](#commands-files-and-integrations) includes scoring.
"""
    header = ["workers", "DataLoader, ms", "`ndf.select`, ms", "difference"]
    return [head, markdown(Table("A step; median and range of three rounds of 64", header, rows))]


def trainer() -> list[str]:
    result = recorded("trainer")
    stock = [run["accuracy"] for run in result["rows"][0]["runs"]]
    rows = [
        [
            "`Trainer`" if row["policy"] == "none" else f"`{row['policy']}`",
            f"{row['lr']:g}",
            points([run["accuracy"] for run in row["runs"]]),
            NONE
            if row["policy"] == "none"
            else points(
                [run["accuracy"] - theirs for run, theirs in zip(row["runs"], stock, strict=True)], "+"
            ),
            duration(fmean(run["seconds"] for run in row["runs"])),
        ]
        for row in result["rows"]
    ]
    head = f"""\
## Fine-tuning with the Trainer

{command("trainer")}. `{result["model"]}` for 3 epochs on the last 64 tokens of 3,000 IMDB reviews, on one
thread, tested on 3,000 more. Each row has the best of three rates on held-out training reviews.
"""
    header = ["batches", "rate", "accuracy %", "against the Trainer", "time"]
    return [head, markdown(Table("Three seeds, 95% intervals", header, rows))]


def sections() -> list[str]:
    return [*suspects(), *select(), *trainer()]
