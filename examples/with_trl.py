"""Fine-tunes distilgpt2 on GSM8K's worked problems with LoRA and TRL's SFTTrainer.

Needs the `trl` extra, and downloads the model. With the policy `none` it runs the stock SFTTrainer.
"""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import torch
from peft import LoraConfig
from transformers import set_seed
from trl import SFTConfig, SFTTrainer

from ndf.integrations.trl import SelectingSFTTrainer

MODEL = "distilbert/distilgpt2"
CHARACTERS = 220  # Only the problems that are this short with their answers are used, to suit a CPU.


def short_problems() -> Any:
    local = Path(os.environ.get("NDF_DATA", "data")) / "gsm8k"
    gsm8k = datasets.load_dataset(*([str(local)] if local.is_dir() else ["openai/gsm8k", "main"]))
    return gsm8k.filter(lambda row: len(row["question"] + row["answer"]) <= CHARACTERS).map(
        lambda row: {"prompt": f"Question: {row['question']}\nAnswer:", "completion": f" {row['answer']}"},
        remove_columns=["question", "answer"],
    )


def fine_tune(
    policy: str, seed: int = 0, size: int = 48, epochs: float = 2, lr: float = 2e-3, model: str = MODEL
) -> dict[str, float]:
    """Return the loss for each token of the answers to the test problems."""
    problems = short_problems()
    set_seed(seed)
    make: Any = SFTTrainer if policy == "none" else partial(SelectingSFTTrainer, policy=policy)
    trainer = make(
        model=model,
        args=SFTConfig(
            "checkpoints/trl",
            num_train_epochs=epochs,
            learning_rate=lr,
            per_device_train_batch_size=4,
            gradient_checkpointing=False,
            use_cpu=not torch.accelerator.is_available(),
            save_strategy="no",
            seed=seed,
            report_to="none",
        ),
        train_dataset=problems["train"].shuffle(seed=seed).take(size),
        eval_dataset=problems["test"],
        peft_config=LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", fan_in_fan_out=True),
    )
    trainer.train()
    return {"loss": trainer.evaluate()["eval_loss"]}


if __name__ == "__main__":
    print(fine_tune(sys.argv[1] if sys.argv[1:] else "general"))
