"""The held-out loss of `examples/with_trl.py`, under `general` and under the stock SFTTrainer."""

import torch

from benchmarks.common import Result, kept, record, recorded
from benchmarks.markdown import command, table, titled
from ndf.report.tables import NONE
from ndf.stats import mean_and_margin

SEEDS = 3
ARMS = {"none": "`SFTTrainer`", "general": "`SelectingSFTTrainer` with `general`"}


def main() -> None:
    from examples.with_trl import MODEL, fine_tune

    torch.set_num_threads(1)
    losses = {
        policy: [kept(f"sft-{policy}-{seed}", fine_tune, policy, seed)["loss"] for seed in range(SEEDS)]
        for policy in ARMS
    }
    record("sft", {"model": MODEL, "losses": losses})


def sft_table(result: Result) -> str:
    stock = result["losses"]["none"]
    rows = [
        [
            ARMS[policy],
            "{:.3f} ± {:.3f}".format(*mean_and_margin(losses)),
            NONE
            if losses is stock
            else "{:+.3f} ± {:.3f}".format(
                *mean_and_margin([a - b for a, b in zip(losses, stock, strict=True)])
            ),
        ]
        for policy, losses in result["losses"].items()
    ]
    header = ["trainer", "test loss, nats a token", "against `SFTTrainer`"]
    return table(f"`{result['model']}`, {len(stock)} seeds, 95% intervals", header, rows, result)


def section() -> str:
    introduction = (
        f"{command('sft')} runs `examples/with_trl.py`: LoRA for two epochs on 48 short GSM8K problems,\n"
        "which each seed draws anew. Both rows use the example's rate, untuned. Lower is better."
    )
    return titled("## Fine-tuning a language model with TRL", introduction, map(sft_table, recorded("sft")))


if __name__ == "__main__":
    main()
