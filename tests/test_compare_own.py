"""`ndf.compare` for a user's own training function."""

import json
import math

import datasets
import pytest
import torch
from helpers import favour_hard
from test_select import FORMAT_1
from torch.utils.data import TensorDataset

import ndf

ROWS = TensorDataset(torch.arange(400))
TEST = object()
USUAL = {"epochs": 2, "lr": 0.1, "batch_size": 40, "control_limit": 1}


@pytest.fixture(autouse=True)
def one_tuning_run(monkeypatch):
    monkeypatch.setattr("ndf.comparison.training_runner.MAX_TUNING_REPEATS", 1)


class Spy:
    """Its score is the share of its training that went to every fourth row, less a cost for a wrong rate."""

    def __init__(self):
        self.runs = []

    def __call__(self, batches, lr, test):
        start, seen = torch.rand(()).item(), []
        for batch in batches:
            rows = batch["row"] if isinstance(batch, dict) else batch[0]
            margins, labels = torch.where(rows % 4 == 0, 0.5, 8.0), rows // 4 % 2
            batches.observe(margins[:, None] * (torch.eye(2)[labels] - 0.5), labels)
            seen += rows.tolist()
        self.runs.append({"start": start, "seen": set(seen), "test": test})
        return sum(row % 4 == 0 for row in seen) / len(seen) - abs(math.log2(lr / 0.2)) / 20


def test_a_policy_of_either_format_is_judged_against_tuned_uniform_and_gets_a_report(tmp_path):
    spy, before = Spy(), torch.get_rng_state()
    result = ndf.compare(ROWS, [FORMAT_1, favour_hard()], tmp_path, train=spy, test=TEST, **USUAL)
    uniform, *policies = result["rows"]
    assert uniform["accuracy"] == 0.25 and uniform["lr"] == 0.2 and uniform["examples_trained"] == 800
    assert [row["verdict"] for row in policies] == ["more accurate"] * 2 and "log_loss" not in uniform
    assert json.loads((tmp_path / "results.json").read_text()) == result
    assert "more accurate" in (tmp_path / "report.html").read_text()

    tuning = [run for run in spy.runs if run["test"] is not TEST]
    assert tuning and all(len(run["test"]) == 40 for run in tuning)
    assert not any(run["seen"] & set(run["test"].indices) for run in tuning)
    assert len({run["start"] for run in spy.runs if run["test"] is TEST}) == 3  # The seeds are paired.
    assert torch.equal(torch.get_rng_state(), before)


def test_without_a_test_set_a_tenth_is_held_out_from_every_run():
    spy, table = Spy(), datasets.Dataset.from_dict({"row": range(400)})
    result = ndf.compare(
        table, "sequential", train=lambda *given: (spy(*given), 0.7), lengths=range(400), seeds=1, **USUAL
    )
    (test,) = {tuple(run["test"]["row"]) for run in spy.runs if len(run["test"]) == 40}
    assert not any(run["seen"] & set(test) for run in spy.runs)
    assert result["data"]["examples"] == 360 and result["rows"][1]["log_loss"] == 0.7


def test_runs_are_reused_only_on_request_and_a_rate_that_diverges_is_passed_over(tmp_path, monkeypatch):
    def train(batches, lr, test):
        return math.nan if lr > 0.06 else spy(batches, lr, test)

    monkeypatch.setattr("ndf.report.page.Page.plot", lambda *_: None)
    spy, call = Spy(), {"train": train, "seeds": 1, "out": tmp_path, **USUAL}
    first = ndf.compare(ROWS, "sequential", **call)
    spy.runs.clear()
    with pytest.raises(ndf.NdfError, match="resume=True"):
        ndf.compare(ROWS, "sequential", **call)
    assert ndf.compare(ROWS, "sequential", resume=True, **call) == first and not spy.runs
    assert first["rows"][0]["lr"] == 0.05


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict.fromkeys(["train", "test"]), "needs train="),
        ({"lr": None}, "epochs=, lr= and batch_size="),
        ({"steps": 9}, "leave out steps="),
        ({"data": "digits"}, "as for a DataLoader"),
        ({"policies": "hardest"}, "scores candidates"),
        ({"learner": "mlp"}, "not train="),
        ({"train": lambda batches, lr: 1}, r"train\(batches, lr, test\)"),
        ({"train": lambda *_: None}, "returned a NoneType"),
        ({"train": lambda *_: 0.9}, "observed 0 of its 18 batches"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(ndf.NdfError, match=message):
        ndf.compare(**{"data": ROWS, "train": Spy(), **USUAL} | change)
