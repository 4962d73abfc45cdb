"""Suspect labels, and accuracy by class."""

import csv
import json

import pytest
import torch
from helpers import cli, write_table

import ndf
from ndf import files
from ndf.training.scoring import accuracy_of


def examples(folder):
    return list(csv.DictReader((folder / "examples.csv").open()))


def test_wrong_labels_head_the_table_under_their_line_numbers(tmp_path):
    flipped = range(5, 300, 31)
    data = ndf.load_data(write_table(tmp_path / "table.csv", flipped=flipped))
    result = ndf.apply_policy(data, "general", tmp_path / "run", epochs=4)
    rows, wrong = examples(tmp_path / "run"), {str(row + 2) for row in flipped} & set(map(str, data.names()))
    assert len(wrong) > 5 and {row["example"] for row in rows[: len(wrong)]} == wrong
    assert all({row["label"], row["likelier_label"]} == {"low", "'=high"} for row in rows[: len(wrong)])
    assert not any(row["likelier_label"] for row in rows[len(wrong) :])
    assert sum(int(row["times_trained"]) for row in rows) == result["examples_trained"]
    line = (tmp_path / "table.csv").read_text().splitlines()[int(rows[0]["example"]) - 1]
    cells = "<td>{}</td><td>{}</td></tr>".format(*line.split(","))
    assert cells in (tmp_path / "run" / "report.html").read_text()
    assert result["estimated_wrong_labels"] == pytest.approx(len(wrong), abs=1)


@pytest.mark.parametrize("policy", ["uniform", "online-order"])
def test_in_large_data_an_example_never_trained_on_has_no_score(digits, policy, tmp_path, monkeypatch):
    monkeypatch.setattr("ndf.training.auditing.QUICK_ROWS", 200)
    ndf.apply_policy(digits, policy, tmp_path, epochs=0.5)
    rows = examples(tmp_path)
    assert sorted(int(row["example"]) for row in rows) == list(range(len(digits.train)))
    assert (
        all((row["suspicion"] == "") == (row["times_trained"] == "0") for row in rows)
        and not rows[-1]["suspicion"]
    )


def test_accuracy_by_class_with_a_label_that_training_never_had(table_file, tmp_path):
    (tmp_path / "test.csv").write_text(
        "x,colour,label\n-2,red,low\n-2,red,low\n2,red,low\n2,red,=high\n2,red,new\n"
    )
    options = ("--test", tmp_path / "test.csv", "--policy", "uniform", "--out", tmp_path / "run", "--json")
    result = json.loads(cli("apply-policy", table_file, *options).stdout)
    found = {row["class"]: (row["examples"], row["accuracy"]) for row in result["by_class"]}
    assert found == {"(not in training)": (1, 0), "=high": (1, 1), "low": (3, 2 / 3)}
    assert [(row["precision"], row["predicted_as"]) for row in result["by_class"]] == [
        (None, {"=high": 1}),
        (1 / 3, {"=high": 1}),
        (1, {"=high": 1, "low": 2}),
    ]
    assert (result["test_accuracy"], result["balanced_accuracy"]) == pytest.approx((3 / 5, 5 / 9))


def test_a_negative_number_is_not_taken_for_a_formula():
    assert [*map(files.inert, ("-1", "-0.5", "-1+1", "+1", "-A1"))] == ["-1", "-0.5", "'-1+1", "'+1", "'-A1"]


def test_the_balanced_reward_sees_a_rare_class(table_file):
    assert accuracy_of(torch.zeros(10), (torch.arange(10) == 0).long(), balanced=True) == 0.5
    about = ndf.train_policy(table_file, reward="balanced", episodes=2, epochs=1, workers=1).about
    assert "dev balanced accuracy" in about["finding"]
