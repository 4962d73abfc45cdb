"""The table and the plots of `pipelines/adaptive_sampling.py`, at its CPU size."""

import shutil
from statistics import fmean

from benchmarks.common import DOCS, WORK, Result, record, recorded
from benchmarks.markdown import command, paired_gap, points, table, titled
from ndf.report.tables import NONE
from pipelines import adaptive_sampling

PUBLISHED = (79.85, 86.53, 86.60, 89.18, 89.02)  # This is Table I of Lee 2020, in the pipeline's order.
PLOTS = {"policy-loss": "Policy loss by step", "draws": "Examples by times drawn"}
FIGURES = {"constant": ("late", "averaged over the last evaluations"), "decayed": ("final", "at the end")}


def main() -> None:
    folder = WORK / "adaptive-sampling"
    record("sampler", adaptive_sampling.table(folder))
    for plot in PLOTS:
        shutil.copy(folder / f"{plot}.png", DOCS / f"sampler-{plot}.png")


def sampler_tables(result: Result) -> list[str]:
    tables = []
    for schedule, (figure, meaning) in FIGURES.items():
        runs = {row["sampler"]: row["runs"] for row in result["rows"] if row["schedule"] == schedule}
        control = runs[adaptive_sampling.SAMPLERS["uniform"]]
        rows = [
            [
                sampler,
                f"{fmean(run['train_loss'] for run in own):.3f}",
                points([run[figure] for run in own]),
                paired_gap(own, control, figure),
                f"{published:.2f}" if schedule == "constant" else NONE,
            ]
            for (sampler, own), published in zip(runs.items(), PUBLISHED, strict=True)
        ]
        title = (
            f"{result['learner']}, {result['steps']:,} steps, {schedule} rate, {len(control)} seeds, "
            f"95% intervals; accuracy {meaning}"
        )
        header = ["sampler", "last training loss", "test accuracy %", "against shuffling", "the paper's"]
        tables.append(table(title, header, rows, result))
    return tables


def section() -> str:
    tables = [each for result in recorded("sampler") for each in sampler_tables(result)]
    plots = " ".join(
        f"![{title}](sampler-{name}.png)"
        for name, title in PLOTS.items()
        if tables and (DOCS / f"sampler-{name}.png").exists()
    )
    introduction = (
        f"{command('sampler')} runs `pipelines/adaptive_sampling.py`. Every sampler trains on the same\n"
        "rows of CIFAR-10. The paper's column is from Lee (2020), who trains ResNet-18 for longer."
    )
    return titled("## The adaptive sampler's table", introduction, [*tables, plots])


if __name__ == "__main__":
    main()
