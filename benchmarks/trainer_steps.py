"""What a step of `SelectingTrainer` costs, against the Trainer with and without `group_by_length`."""

import time
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import datasets
import torch

from benchmarks.common import FOLDER, Result, kept, record, recorded
from benchmarks.markdown import command, paired_gap, points, table, titled

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
RATES = {"sst2": 1e-4, "clinc150": 3e-4}
SIZE, EPOCHS, BATCH, SEEDS, TESTED = 2048, 2, 32, 3, 1000
ARMS = {
    "group_by_length": "`Trainer` with `group_by_length`",
    "random": "`Trainer`",
    "general": "`SelectingTrainer`",
}


def one_run(work: str, arm: str, seed: int) -> Result:
    import transformers

    from ndf.integrations.transformers import SelectingTrainer

    data, tokenizer = (
        datasets.load_dataset(f"{FOLDER}/{work}"),
        transformers.AutoTokenizer.from_pretrained(MODEL),
    )
    train, test = (
        rows.map(lambda batch: tokenizer(batch["text"]), batched=True)
        for rows in (data["train"].shuffle(seed=seed).take(SIZE), data["test"].shuffle(seed=0).take(TESTED))
    )
    transformers.set_seed(seed)
    classes = max(data["train"].unique("label")) + 1
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=classes)
    tokens, pad = [], transformers.DataCollatorWithPadding(tokenizer)

    def collate(rows: list[Any]) -> Any:
        tokens.append((batch := pad(rows))["input_ids"].numel())
        return batch

    with TemporaryDirectory() as scratch:
        arguments = transformers.TrainingArguments(
            scratch,
            per_device_train_batch_size=BATCH,
            num_train_epochs=EPOCHS,
            learning_rate=RATES[work],
            train_sampling_strategy="random" if arm == "general" else arm,
            save_strategy="no",
            disable_tqdm=True,
            use_cpu=True,
            seed=seed,
        )
        kind = SelectingTrainer if arm == "general" else transformers.Trainer
        trainer, start = kind(model, arguments, collate, train), time.process_time()
        steps = trainer.train().global_step
        costs = {"seconds": (time.process_time() - start) / steps, "tokens": fmean(tokens)}
        found: Any = trainer.predict(test)
    return costs | {"accuracy": float((found.predictions.argmax(1) == found.label_ids).mean())}


def main() -> None:
    torch.set_num_threads(1)
    works: dict[str, dict[str, list[Result]]] = {work: {arm: [] for arm in ARMS} for work in RATES}
    for work, runs in works.items():
        for seed in range(SEEDS):  # The arms take turns, so that a drift in the machine's pace hits them all.
            for arm in ARMS:
                runs[arm].append(kept(f"trainer-steps-{work}-{arm}-{seed}", one_run, work, arm, seed))
    record("trainer-steps", {"model": MODEL, "works": works})


def steps_table(result: Result) -> str:
    def mean(runs: list[Result], figure: str) -> float:
        return fmean(run[figure] for run in runs)

    rows = [
        [
            work,
            ARMS[arm],
            f"{mean(runs, 'tokens'):.0f}",
            f"{1000 * mean(runs, 'seconds'):.0f}",
            f"{mean(runs, 'seconds') / mean(arms['group_by_length'], 'seconds'):.2f}",
            points([run["accuracy"] for run in runs]),
            paired_gap(runs, arms["random"], "accuracy"),
        ]
        for work, arms in result["works"].items()
        for arm, runs in arms.items()
    ]
    header = ["data", "trainer", "tokens a step", "ms a step", "ratio", "accuracy %", "against `Trainer`"]
    return table(f"`{result['model']}`, {SEEDS} seeds, 95% intervals", header, rows, result)


def section() -> str:
    introduction = (
        f"{command('trainer_steps')} fine-tunes for {EPOCHS} epochs on {SIZE:,} texts, on one thread\n"
        "and at one untuned rate. Tokens include padding, and times are processor time."
    )
    return titled("## A step of the Trainer", introduction, map(steps_table, recorded("trainer-steps")))


if __name__ == "__main__":
    main()
