import json
import random
import runpy
from pathlib import Path

import datasets
import peft
import pytest
import torch
import transformers
import trl
from helpers import drop_easy, random_policy, same_weights
from test_select import FORMAT_1
from test_trainer import Recording, assert_weighted, llama
from tokenizers import Tokenizer, models, pre_tokenizers

from ndf.integrations.trl import SelectingSFTTrainer

pytestmark = pytest.mark.filterwarnings("ignore")
WORDS = ["<pad>", "<end>", *"abcdefghijklmnopqr"]
LAYOUTS = {
    "padded": {},
    "padding-free": {"padding_free": True, "max_length": None, "pad_to_multiple_of": 8},
    "packed": {"packing": True, "max_length": 16},
    "packed and padding-free": {"packing": True, "padding_free": True, "max_length": 16},
}


def tokenizer():
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "<pad>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<end>")


def sft(folder, kind=SelectingSFTTrainer, policy="uniform", lora=False, **options):
    dice = random.Random(0)
    rows = [
        {
            name: "".join(f" {word}" for word in dice.choices(WORDS[2:], k=dice.randint(1, 4)))
            for name in names
        }
        for names in [("prompt", "completion")] * 32
    ]
    settings = {"per_device_train_batch_size": 4, "save_strategy": "no", "gradient_checkpointing": False}
    args = trl.SFTConfig(folder, use_cpu=True, bf16=False, disable_tqdm=True, **settings | options)
    transformers.set_seed(0)
    return kind(
        llama(),
        args,
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=tokenizer(),
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False) if lora else None,
        policy=policy,
    )


class Recorded(Recording, SelectingSFTTrainer):
    def _collator(self):
        collate, self.used = super()._collator(), []
        return lambda rows: self.used.extend(rows) or collate(rows)


def loss_sum_and_count(model, row):
    """Run each text of a row alone, through the model's ordinary head."""
    sizes, total, count = row.get("seq_lengths", [len(row["input_ids"])]), 0, 0
    for ids, labels in zip(
        *(torch.tensor(row[name]).split(sizes) for name in ("input_ids", "labels")), strict=True
    ):
        total += torch.nn.functional.cross_entropy(
            model(ids[None]).logits[0, :-1], labels[1:], reduction="sum"
        )
        count += int((labels[1:] != -100).sum())
    return total, count


@pytest.mark.parametrize(("layout", "lora"), [*((name, True) for name in LAYOUTS), ("padded", False)])
def test_each_example_gets_its_own_loss_and_its_own_weight(layout, lora, tmp_path):
    step = {"max_steps": 1, "gradient_accumulation_steps": 2, "learning_rate": 0}
    (trainer := sft(tmp_path, Recorded, lora=lora, **step, **LAYOUTS[layout])).train()
    totals, counts = zip(*(loss_sum_and_count(trainer.model, row) for row in trainer.used), strict=True)
    observed = torch.cat([outcome[0] for outcome in trainer.outcomes])
    torch.testing.assert_close(observed, torch.stack(totals) / torch.tensor(counts))
    assert_weighted(trainer, [total / sum(counts) for total in totals], 1e-4)


@pytest.mark.parametrize(
    ("policy", "options"),
    [
        (FORMAT_1, {"gradient_checkpointing": True}),
        (random_policy(), LAYOUTS["packed and padding-free"]),
        (drop_easy("fresh", True), LAYOUTS["padding-free"]),
        ("infobatch", {"label_smoothing_factor": 0.1, **LAYOUTS["padding-free"]}),
    ],
)
def test_it_trains_evaluates_and_resumes_to_identical_weights(policy, options, tmp_path):
    saving = {"max_steps": 10, "save_strategy": "steps", "save_steps": 7, "learning_rate": 0.02}
    whole, resumed = (sft(tmp_path, policy=policy, lora=True, **saving, **options) for _ in range(2))
    before = whole.evaluate(whole.train_dataset)["eval_loss"]
    whole.train()
    resumed.train(str(tmp_path / "checkpoint-7"))
    assert same_weights(resumed.model, whole.model) and (whole.batches.weights is None) == (
        policy is FORMAT_1
    )
    assert whole.evaluate(whole.train_dataset)["eval_loss"] < before


def test_the_example_runs_with_stand_ins_for_its_downloads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NDF_DATA", ".")
    for part in (llama(), tokenizer()):
        part.save_pretrained("model")
    Path("gsm8k").mkdir()
    for split in ("train", "test"):
        Path(f"gsm8k/{split}.jsonl").write_text((json.dumps({"question": "a b", "answer": "c d"}) + "\n") * 8)
    fine_tune = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "with_trl.py"))["fine_tune"]
    untrained, trained = (fine_tune("general", size=8, lr=lr, model="model")["loss"] for lr in (0, 0.02))
    assert trained < untrained
