"""From a user's file, through the command line, to predictions on another."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import COLOURS, cli, picture, refused

import ndf
from ndf import files

ROWS = [
    (row % 11 + 0.5, ("Oslo", "Rome", "Lima")[row % 3], ("low", "high")[row % 11 > 4]) for row in range(99)
]
TABLE = "".join(f"{size},{city},{label}\n" for size, city, label in ROWS)
TEXTS = "".join(
    f"{('ham', 'spam')[n % 2]}\tnumber {n} says {('hi', 'win')[n % 2]}, friend\n" for n in range(60)
)


def train(folder, name, content, *options):
    (folder / name).write_text(content)
    result = cli("apply-policy", folder / name, "--policy", "uniform", "--out", folder / "run", *options)
    assert result.exit_code == 0, result.stderr
    return folder / "run", result.stderr


def predicted(run, path, content=None):
    if content is not None:
        path.write_text(content)
    result = ndf.predict(run, path)
    return [(row["input"], row["label"]) for row in result["predictions"]], result["accuracy"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    (folder / "test.csv").write_text("size,city,label\n0.5,Oslo,low\n5,Rome,middle\n")
    return train(folder, "t.csv", "size,city,label\n" + TABLE, "--test", folder / "test.csv", "--epochs", 8)


def test_the_command_says_what_it_inferred(trained):
    assert "Input: table, from columns size, city." in trained[1] and "the label 'middle'" in trained[1]
    assert files.read_json(trained[0] / "result.json")["test_accuracy"] == 0.5


def test_columns_are_matched_by_name_in_any_format(trained, tmp_path):
    run, new = trained[0], {"city": ["Bern", "Rome"], "size": [1.0, 9.5]}
    text = "Note;City;SIZE\na;Bern;1,0\n\nb;Rome;9,5\n"
    assert predicted(run, tmp_path / "a.csv", text) == ([(2, "low"), (4, "high")], None)
    assert predicted(run, tmp_path / "a.jsonl", json.dumps({"size": 9, "city": None})) == (
        [(1, "high")],
        None,
    )
    pq.write_table(pa.table(new | {"label": ["low", "low"]}), tmp_path / "a.parquet")
    assert predicted(run, tmp_path / "a.parquet") == ([(0, "low"), (1, "high")], 0.5)
    np.savez(tmp_path / "a.npz", **new, label=["low", ""])
    assert predicted(run, tmp_path / "a.npz") == ([(0, "low"), (1, "high")], 1)
    (tmp_path / "b.csv").write_text("size,town\n1,Oslo\n")
    assert "no column 'city'" in refused("predict", run, tmp_path / "b.csv")


def test_a_table_with_no_header_may_leave_out_its_label(tmp_path):
    run, _ = train(tmp_path, "t.csv", TABLE, "--label", 3, "--epochs", 8)
    assert predicted(run, tmp_path / "a.csv", "9.5,Oslo\n") == ([(1, "high")], None)
    assert predicted(run, tmp_path / "a.csv", "1,Oslo,low\n") == ([(1, "low")], 1)


def test_texts_with_no_header_and_a_run_that_saved_no_layout(tmp_path):
    run, _ = train(tmp_path, "t.tsv", TEXTS, "--learner", "bag", "--epochs", 10)
    expected = [(1, "spam"), (2, "ham")]
    assert predicted(run, tmp_path / "a.tsv", "says win, friend\nsays hi, friend\n") == (expected, None)
    assert predicted(run, tmp_path / "a.tsv", "spam\tsays win\nham\tsays hi\n") == (expected, 1)
    assert predicted(run, tmp_path / "a.jsonl", '{"2": ""}')[0][0][0] == 1
    saved = files.read_json(run / "preprocessing.json")
    del saved["encoder"]["layout"]
    files.write_json(run / "preprocessing.json", saved)
    assert predicted(run, tmp_path / "a.txt", "says win\nsays hi\n") == (expected, None)
    assert predicted(run, tmp_path / "a.csv", "text,label\nsays win,spam\n") == ([(2, "spam")], 1)


def test_class_folders_give_an_accuracy_and_other_folders_none(image_folder, tmp_path):
    ndf.apply_policy(image_folder, "uniform", tmp_path / "run", learner="mlp-small", epochs=3)
    for folder, accuracy in (("new/red", 1), ("other/monday", None)):
        (tmp_path / folder).mkdir(parents=True)
        picture(0).save(path := tmp_path / folder / "a.png")
        assert predicted(tmp_path / "run", path.parents[1]) == ([(str(path), COLOURS[0])], accuracy)
