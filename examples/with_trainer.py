"""Fine-tunes a small pretrained text encoder on IMDB with the Hugging Face Trainer.

Needs the `transformers` extra, and downloads the model. With the policy `none` it runs the stock Trainer.
"""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import datasets
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    set_seed,
)

from ndf.integrations.transformers import SelectingTrainer

MODEL = "google/bert_uncased_L-2_H-128_A-2"
TOKENS = 64  # the end of each review, to suit a CPU


def fine_tune(
    policy: str,
    seed: int = 0,
    size: int = 3000,
    epochs: float = 3,
    lr: float = 3e-4,
    held_out: bool = False,
    model: str = MODEL,
) -> dict[str, float]:
    """`held_out` scores on other training reviews, in place of test reviews."""
    local = Path(os.environ.get("NDF_DATA", "data")) / "imdb"
    imdb = datasets.load_dataset(str(local) if local.is_dir() else "stanfordnlp/imdb").shuffle(seed=0)
    tokenizer = AutoTokenizer.from_pretrained(model, truncation_side="left")
    judge = imdb["train"].skip(size) if held_out else imdb["test"]
    train, test = (
        split.take(size).map(
            lambda rows: tokenizer(rows["text"], truncation=True, max_length=TOKENS), batched=True
        )
        for split in (imdb["train"], judge)
    )
    set_seed(seed)
    make: Any = Trainer if policy == "none" else partial(SelectingTrainer, policy=policy)
    trainer = make(
        model=AutoModelForSequenceClassification.from_pretrained(model, num_labels=2),
        args=TrainingArguments(
            "checkpoints/trainer",
            num_train_epochs=epochs,
            learning_rate=lr,
            per_device_train_batch_size=32,
            per_device_eval_batch_size=64,
            save_strategy="no",
            seed=seed,
            report_to="none",
        ),
        train_dataset=train,
        processing_class=tokenizer,
        compute_metrics=lambda found: {"accuracy": (found.predictions.argmax(1) == found.label_ids).mean()},
    )
    seconds = trainer.train().metrics["train_runtime"]
    return {"accuracy": trainer.evaluate(test)["eval_accuracy"], "seconds": seconds}


if __name__ == "__main__":
    print(fine_tune(sys.argv[1] if sys.argv[1:] else "general"))
