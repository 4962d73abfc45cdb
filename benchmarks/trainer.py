"""`examples/with_trainer.py` under the shipped policy and under the stock Trainer, each at its best rate."""

from functools import partial

import torch

from benchmarks.common import kept, record
from examples.with_trainer import MODEL, fine_tune

RATES = (1.5e-4, 3e-4, 6e-4)
SEEDS = 3

if __name__ == "__main__":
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
