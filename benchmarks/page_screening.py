"""The results page's tables on screening."""

from typing import Any

from benchmarks.common import recorded
from benchmarks.formatting import baseline_cells, command, gap, markdown
from ndf.report.tables import Table, duration

HEAD = f"""\
## Screening

{command("screening")}: [`--screen auto`](screening.md) under the strict protocol. `mnist-noisy` has 30% wrong
training labels and the other `-noisy` sets 20%. The threshold was chosen with the true training labels of
CIFAR-10, SMS Spam and digits in view; MNIST and IMDB came after.

**These gains rest on what a pretrained model knows**, and on a CPU the screen costs far more than the
training. If you can ship that model, compare with its probe first. The screened time counts both of the
screen's threads, since the runs have one. On CIFAR-10N uniform is still improving at its longest run, and was
not given the 50 epochs that this time would buy. cleanlab and ndf cut at different points, so compare AUROC.
"""


def _gains(result: dict[str, Any]) -> list[str]:
    uniform, *others = result["rows"]
    best = max(result["control"], key=lambda row: row["accuracy"])
    longest = max(row["epochs"] for row in result["control"])
    return [
        *baseline_cells(result),
        *map(gap, others),
        f"{100 * best['accuracy']:.2f} at {best['epochs']:g} (up to {longest:g} tried)",
        duration(uniform["train_seconds"]),
        duration(others[-1]["train_seconds"]),
    ]


def _finds(work: str, found: dict[str, Any]) -> list[str]:
    return [
        work,
        f"{found['wrong']:.0%}",
        *(
            f"{found[kind]['ndf']:{form}} ({found[kind]['cleanlab']:{form}})"
            for kind, form in (("auroc", ".4f"), ("caught", ".1%"), ("lost", ".1%"))
        ),
        f"{found['probe_accuracy']:.1%}",
        f"{found['left_out_when_clean']:,} of {found['examples']:,}",
    ]


def sections() -> list[str]:
    result = recorded("screening")
    policies = [row["policy"] for row in result["comparisons"][0]["rows"][1:]]
    gains = Table(
        "Points above uniform at an equal number of steps, with 95% intervals",
        [
            "data",
            "run",
            "uniform %",
            *policies,
            "uniform's best, by epochs",
            "uniform's time",
            "screened time",
        ],
        [*map(_gains, result["comparisons"])],
    )
    finds = Table(
        "Finding the wrong labels. In brackets is cleanlab with its defaults, given the same embeddings "
        "through a five-fold logistic probe, whose accuracy is on the true training labels",
        ["data", "wrong", "AUROC", "wrong caught", "right lost", "probe", "left out with true labels"],
        [_finds(work, found) for work, found in result["detection"].items()],
    )
    return [HEAD, markdown(gains), markdown(finds)]
