"""The results page's transfer table."""

from typing import Any

from benchmarks.common import IMBALANCE, recorded
from benchmarks.formatting import baseline_cells, command, gap, markdown
from benchmarks.transfer import GENERAL, SHIPPED
from ndf.report.tables import NONE, Table, times


def _gaps(result: dict[str, Any], names: list[str]) -> list[str]:
    rows = {row["policy"]: row for row in result["rows"]}
    return [*baseline_cells(result), *(gap(rows[name]) if name in rows else NONE for name in names)]


def sections() -> list[str]:
    results = recorded("transfer")["comparisons"]
    head = f"""\
## Transfer

{command("transfer")}, under the strict protocol. No search ran on any of these, but some shaped the
[design](shipped.md#how-they-were-learned):

- Untouched: Letter Recognition (Slate), and ggplot2's diamonds, labelled by clarity.
- Tested on an earlier design: Fashion-MNIST (Xiao, Rasul and Vollgraf), scikit-learn's digits, SMS Spam
  (Almeida and Gómez Hidalgo) and Adult (Becker and Kohavi). Adult's result led to the handling of overlap,
  and noisy SMS's to that of a learner that names one class.
- Seen, in that thresholds were chosen on their training rows and on four other UCI tables: caravan (CoIL
  2000, van der Putten and van Someren), income (Impact Resources) and Spambase (Hopkins and others).

`-noisy` has 20% wrong training labels. `-imbalanced` thins the training classes down to one in {IMBALANCE},
and keeps the even test set. `general` was learned with no ResNet; its one run with
[ResNet-32](#cifar-10-resnet-32) shows no gain, and the strict protocol is unmeasured there.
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
