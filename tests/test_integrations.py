import random
import runpy
from pathlib import Path

import datasets
import lightning
import pytest
import torch
import transformers
from helpers import drop_easy, favour_hard, same_weights
from lightning.pytorch.callbacks import ModelCheckpoint, StochasticWeightAveraging
from lightning.pytorch.tuner import Tuner
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import ndf
from ndf.integrations.lightning import Selection
from ndf.integrations.transformers import SelectingTrainer

pytestmark = pytest.mark.filterwarnings("ignore")
ROWS = torch.arange(210)
DATA = TensorDataset(ROWS, ROWS % 2)
QUIET = {
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "accelerator": "cpu",
    "num_sanity_val_steps": 0,
}


class Table(lightning.LightningModule):
    """Already sure of the first half of the rows."""

    def __init__(self, report=("logits", "labels")):
        super().__init__()
        self.logits = nn.Parameter(9.0 * torch.eye(2)[ROWS % 2] * (ROWS < 105)[:, None])
        self.report, self.seen, self.validations = report, [], 0

    def forward(self, rows):
        return self.logits[rows]

    def training_step(self, batch):
        rows, labels = batch
        self.seen.append(rows)
        losses = nn.functional.cross_entropy(self(rows), labels, reduction="none")
        known = {"logits": self(rows), "labels": labels, "losses": losses}
        return {"loss": losses.mean(), **{name: known[name] for name in self.report}}

    def validation_step(self, batch):
        self.validations += 1

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.1, 0.9)
        self.cycle = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, 0.1, self.trainer.estimated_stepping_batches
        )
        return [optimizer], [{"scheduler": self.cycle, "interval": "step"}]


def fit(module, policy, callbacks=(), resume=None, **options):
    selection = Selection(DATA, policy, batch_size=10)
    trainer = lightning.Trainer(
        callbacks=[selection, *callbacks], enable_checkpointing=bool(callbacks), **QUIET, **options
    )
    trainer.fit(module, selection.loader, DataLoader(DATA, 210), ckpt_path=resume)
    return selection.batches


@pytest.mark.parametrize(
    ("options", "batches", "validations"),
    [
        ({"max_epochs": 5}, 105, 5),
        ({"max_epochs": 5, "accumulate_grad_batches": 4}, 105, 5),
        ({"max_steps": 26, "accumulate_grad_batches": 4}, 92, 4),
        ({"max_epochs": 10, "limit_train_batches": 0.5}, 100, 10),
    ],
)
@pytest.mark.parametrize("report", [("logits", "labels"), ("losses",)])
def test_lightning_selects_validates_and_finishes_its_schedule(options, batches, validations, report):
    selected = fit(module := Table(report), drop_easy(), **options)
    assert (
        len(module.seen) == selected.step == selected.steps == batches and module.validations == validations
    )
    assert module.cycle.last_epoch == module.cycle.total_steps
    assert (torch.cat(module.seen[30:]) < 105).float().mean() < 0.15


@pytest.mark.parametrize("policy", [favour_hard(), drop_easy("fresh")])
@pytest.mark.parametrize(
    ("every", "name"), [({"every_n_train_steps": 30}, "step=30.ckpt"), ({}, "step=42.ckpt")]
)
def test_lightning_resumes_to_identical_weights(policy, every, name, tmp_path):
    fit(whole := Table(), policy, [ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **every)], max_epochs=4)
    fit(resumed := Table(), policy, resume=tmp_path / name, max_epochs=4)
    assert 0 < len(resumed.seen) < len(whole.seen) and same_weights(resumed, whole)


def test_lightnings_rate_finder_a_skipped_batch_a_second_fit_and_weight_averaging(tmp_path):
    class Skipping(Table):
        lr = 0.1

        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(2)  # so that averaging runs an extra epoch

        def training_step(self, batch):
            outputs = super().training_step(batch)
            return None if len(self.seen) % 7 == 0 else outputs

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), self.lr)

    module, selection = Skipping(), Selection(DATA, drop_easy(), batch_size=10)
    trainer = lightning.Trainer(max_epochs=2, callbacks=[selection], default_root_dir=tmp_path, **QUIET)
    Tuner(trainer).lr_find(module, selection.loader, num_training=30, update_attr=False)
    trainer.fit(module, selection.loader)
    assert selection.batches.step == selection.batches.steps == 42
    trainer.fit_loop.max_epochs, first = 3, module.seen[-42]
    trainer.fit(module, selection.loader)
    assert selection.batches.step == selection.batches.steps == 21 and not torch.equal(
        module.seen[-21], first
    )
    fit(
        module := Skipping(),
        drop_easy(),
        [StochasticWeightAveraging(0.1)],
        max_epochs=3,
        default_root_dir=tmp_path,
    )
    assert len(module.seen) == 4 * 21


def test_lightning_mistakes_say_what_to_change():
    with pytest.raises(ndf.NdfError, match="training_step must return"):
        fit(Table(report=()), "uniform", max_epochs=1)
    with pytest.raises(ndf.NdfError, match=r"callbacks=\[selection\]"):
        lightning.Trainer(max_epochs=1, **QUIET).fit(Table(), Selection(DATA, batch_size=10).loader)


def test_the_lightning_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "with_lightning.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split("Dev accuracy")[1].strip(" %\n")) > 93


def tiny(task="classes"):
    transformers.set_seed(0)
    if task == "language":
        return transformers.GPT2LMHeadModel(
            transformers.GPT2Config(
                vocab_size=20, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
            )
        )
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(vocab_size=20, num_labels=1 if task == "number" else 2, **sizes)
    return (
        transformers.BertForTokenClassification
        if task == "tokens"
        else transformers.BertForSequenceClassification
    )(config)


def texts(task="classes"):
    dice = random.Random(0)
    ids = [[1 + row % 2, *dice.choices(range(3, 20), k=5)] for row in range(100)]
    labels = {
        "classes": [row % 2 for row in range(100)],
        "number": [row % 2 * 3.0 for row in range(100)],
        "language": ids,
        "tokens": [[-100, *(token % 2 for token in row[1:])] for row in ids],
        "multi-label": [[row % 2 * 1.0, 1.0] for row in range(100)],
    }
    return datasets.Dataset.from_dict({"input_ids": ids, "labels": labels[task], "unused": ["text"] * 100})


def trainer_for(folder, policy, task="classes", **options):
    settings = {
        "num_train_epochs": 4,
        "learning_rate": 0.01,
        "save_strategy": "no",
        "per_device_train_batch_size": 8,
    }
    args = transformers.TrainingArguments(
        folder, use_cpu=True, disable_tqdm=True, report_to="none", **settings | options
    )
    more = {"policy": policy} if policy else {}
    kind = SelectingTrainer if policy else transformers.Trainer
    return kind(tiny(task), args, train_dataset=texts(task), eval_dataset=texts(task), **more)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"gradient_accumulation_steps": 3, "num_train_epochs": 7.5},
        {"max_steps": 47, "dataloader_num_workers": 1},
    ],
)
def test_the_trainer_takes_the_stock_trainers_steps_and_evaluates(options, tmp_path):
    stock, ours = (
        trainer_for(tmp_path, policy, eval_strategy="epoch", **options) for policy in (None, drop_easy())
    )
    assert ours.train().global_step == stock.train().global_step
    assert ours.batches.step == ours.batches.steps and ours.lr_scheduler.get_last_lr()[0] == 0
    losses, stock_losses = (
        [row["eval_loss"] for row in each.state.log_history if "eval_loss" in row] for each in (ours, stock)
    )
    assert len(losses) == len(stock_losses) > 3 and losses[-1] < 0.2


@pytest.mark.parametrize(("policy", "save_steps"), [(favour_hard(), 9), (drop_easy("fresh"), 14)])
def test_the_trainer_resumes_to_identical_weights(policy, save_steps, tmp_path):
    options = {"gradient_accumulation_steps": 2, "save_strategy": "steps", "save_steps": save_steps}
    whole, resumed = (trainer_for(tmp_path, policy, **options) for _ in range(2))
    whole.train()
    resumed.train(str(tmp_path / f"checkpoint-{save_steps}"))
    assert same_weights(resumed.model, whole.model)


@pytest.mark.parametrize("task", ["classes", "number", "language", "tokens", "multi-label"])
def test_each_examples_loss_is_the_models_own(task, tmp_path):
    trainer = trainer_for(tmp_path, favour_hard(), task, num_train_epochs=2)
    trainer.train()
    batch = {name: torch.tensor(texts(task)[name][:5]) for name in ("input_ids", "labels")}
    model = trainer.model.eval()
    alone = [model(**{name: value[[row]] for name, value in batch.items()}).loss for row in range(5)]
    torch.testing.assert_close(trainer.example_losses(model(**batch), batch), torch.stack(alone))


def test_the_trainer_selects_by_an_overridden_loss_beside_its_own_compute_loss(tmp_path):
    class Own(SelectingTrainer):
        def example_losses(self, outputs, inputs):
            seen.append(inputs["labels"])
            return 0.001 + 2.0 * inputs["labels"]

        def compute_loss(self, model, inputs, **_):
            labels = inputs.pop("labels")
            return nn.functional.cross_entropy(model(**inputs).logits, labels)

    seen = []
    Own(tiny(), trainer_for(tmp_path, None).args, train_dataset=texts(), policy=drop_easy()).train()
    assert len(seen) == 52 and torch.cat(seen[20:]).float().mean() > 0.85
