"""`examples/with_trainer.py` under `general` and under the stock Trainer, each at its best rate."""

from functools import partial
from statistics import fmean

import torch

from benchmarks.common import Result, kept, record, recorded
from benchmarks.markdown import command, paired_gap, points, table, titled
from ndf.report.tables import duration

RATES = (1.5e-4, 3e-4, 6e-4)
SEEDS = 3


def main() -> None:
    from examples.with_trainer import MODEL, fine_tune

    torch.set_num_threads(1)
    rows = []
    for policy in ("none", "general"):
        tried = {
            lr: kept(f"trainer-{policy}-{lr}", partial(fine_tune, policy, 99, lr=lr, held_out=True))
            for lr in RATES
        }
        lr = max(RATES, key=lambda rate: tried[rate]["accuracy"])
        runs = [
            kept(f"trainer-{policy}-seed-{seed}", partial(fine_tune, policy, seed, lr=lr))
            for seed in range(SEEDS)
        ]
        rows.append({"policy": policy, "lr": lr, "held_out": tried, "runs": runs})
    record("trainer", {"model": MODEL, "rows": rows})


def trainer_table(result: Result) -> str:
    stock = result["rows"][0]["runs"]
    rows = [
        [
            "`Trainer`" if row["policy"] == "none" else f"`{row['policy']}`",
            f"{row['lr']:g}",
            points([run["accuracy"] for run in row["runs"]]),
            paired_gap(row["runs"], stock, "accuracy"),
            duration(fmean(run["seconds"] for run in row["runs"])),
        ]
        for row in result["rows"]
    ]
    header = ["batches", "rate", "accuracy %", "against the Trainer", "time"]
    return table(f"`{result['model']}`, {len(stock)} seeds, 95% intervals", header, rows, result)


def section() -> str:
    introduction = (
        f"{command('trainer')} runs `examples/with_trainer.py` on IMDB, on one thread. Each row has the\n"
        "rate that did best on held-out training reviews."
    )
    return titled("## Fine-tuning with the Trainer", introduction, map(trainer_table, recorded("trainer")))


if __name__ == "__main__":
    main()
