"""The results page's transfer table."""

from typing import Any

from benchmarks.common import IMBALANCE, recorded
from benchmarks.formatting import command, markdown, points
from benchmarks.transfer import GENERAL, SHIPPED
from ndf.report.tables import NONE, Table, times


def _gaps(result: dict[str, Any], names: list[str]) -> list[str]:
    uniform, rows = result["rows"][0], {row["policy"]: row for row in result["rows"]}
    gaps = [
        points([a - b for a, b in zip(rows[name]["accuracies"], uniform["accuracies"], strict=True)], "+")
        if name in rows
        else NONE
        for name in names
    ]
    run = "{learner}, {epochs:g} epochs".format(**result["settings"]) + f", {len(result['seeds'])} seeds"
    return [result["work"], run, f"{100 * uniform['accuracy']:.2f}", *gaps]


def sections() -> list[str]:
    results = recorded("transfer")["comparisons"]
    head = f"""\
## Transfer

{command("transfer")}, under the strict protocol. No policy was learned on these: Fashion-MNIST
(Xiao, Rasul and Vollgraf), scikit-learn's digits, UCI Adult (Becker and Kohavi) and the SMS Spam Collection
(Almeida and Gómez Hidalgo). `-noisy` has 20% wrong training labels. `-imbalanced` thins the training classes
down to one in {IMBALANCE}, and keeps the even test set. Transfer from the convnet to a ResNet is unmeasured.

[One rule](shipped.md#what-general-reads) of `general` was shaped by earlier versions of this table and of
CIFAR-10's, so their runs of more than two epochs are not untouched tests.
"""
    first, title = ["data", "run", "uniform %"], "Points above uniform at an equal budget, with 95% intervals"
    general = [
        [
            *_gaps(result, GENERAL),
            times(result["rows"][1], "speedup_clock") if result["work"] == "fashion" else NONE,
        ]
        for result in results
    ]
    others = [_gaps(result, SHIPPED[2:]) for result in results if len(result["rows"]) > len(SHIPPED)]
    return [
        head,
        markdown(Table(title, [*first, *GENERAL, "general's speed-up, clock"], general)),
        markdown(Table("The same for the policies of one data set", [*first, *SHIPPED[2:]], others)),
    ]
