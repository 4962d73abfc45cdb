import csv
import json
import shutil
from dataclasses import replace

import pyarrow.parquet as pq
import pytest
import torch
from helpers import COLOURS, cli, picture, refused, write_table
from released import V1

import ndf
from ndf.selectors.methods import UNIFORM
from ndf.selectors.screened import Screen
from ndf.training.export import export

FLIPPED = range(5, 300, 13)
ADDED = ["suspicion", "likelier_label", "times_trained", "split"]


def read(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module", autouse=True)
def quick():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ndf.report.page.Page.plot", lambda *_: None)
        patch.setattr("ndf.training.auditing.MIN_STEPS", 60)
        yield


@pytest.fixture(scope="module")
def project(quick, tmp_path_factory):
    """A table with wrong labels, an odd spelling and an unlabelled row, and a run on it."""
    folder = tmp_path_factory.mktemp("export")
    data = write_table(folder / "data.csv", flipped=FLIPPED)
    data.write_text(
        data.read_text().replace("=high", "high").replace("label", "verdict") + "\n2.0,red,LOW\n1.5,red,"
    )
    ndf.apply_policy(ndf.load_data(data, label="verdict", inputs="x"), "general", folder / "run", epochs=3)
    return folder / "run", data


def test_every_row_comes_back_in_order_with_its_audit(project, tmp_path):
    run, data = project
    result = json.loads(cli("export", run, data, "--out", tmp_path / "out.csv", "--json").stdout)
    rows, given = read(tmp_path / "out.csv"), read(data)
    assert list(rows[0]) == [*given[0], *ADDED] and [{k: row[k] for k in given[0]} for row in rows] == given
    wrong = [*FLIPPED, 300]
    assert [place for place, row in enumerate(rows) if row["likelier_label"]] == wrong
    assert all(rows[n]["likelier_label"] == ("high" if float(rows[n]["x"]) > 0 else "low") for n in wrong)
    assert {rows[place]["split"] for place in wrong} == {"train", "held out"}
    assert [rows[-1][name] for name in ADDED] == ["", "", "0", "unlabelled"]
    times = {int(row["example"]) - 2: row["times_trained"] for row in read(run / "examples.csv")}
    assert [row["times_trained"] for row in rows] == [times.get(place, "0") for place in range(len(rows))]
    assert result["suspects"] == len(wrong) == pytest.approx(result["estimated_wrong_labels"], abs=2)


def test_kept_and_corrected_rows_have_only_the_users_columns(project, tmp_path):
    run, data = project
    given = read(data)[:-1]
    said = cli("export", run, data, "--kept", "--out", tmp_path / "kept.csv").stdout
    assert read(tmp_path / "kept.csv") == [row for n, row in enumerate(given[:-1]) if n not in FLIPPED]
    assert "Wrote 277 rows" in said and said.splitlines()[-1].startswith("Next")
    export(run, data, tmp_path / "right.parquet", corrected=True)
    right = [row | {"verdict": "high" if float(row["x"]) > 0 else "low"} for row in given]
    assert pq.read_table(tmp_path / "right.parquet").to_pylist() == right


def test_suspicion_is_the_same_after_a_short_run_and_a_long_one(project, tmp_path):
    loaded, found = ndf.load_data(project[1], label="verdict", inputs="x"), []
    for epochs in (0.2, 6):
        ndf.apply_policy(loaded, "uniform", run := tmp_path / str(epochs), epochs=epochs)
        own = [(row["example"], row["suspicion"]) for row in read(run / "examples.csv")]
        found.append((own, export(run, project[1])["table"]["suspicion"].to_pylist()))
    assert found[0] == found[1]


def test_a_screens_decisions_are_reported_and_exported(project, tmp_path, monkeypatch):
    data = ndf.load_data(project[1], label="verdict", inputs="x")
    labels, rows = data.train.labels, torch.arange(len(data.train))
    changed = (rows >= 3) & (rows < 5)
    screen = Screen(0.3 * (rows < 5), 1 - labels, rows >= 3, labels=labels.where(~changed, 1 - labels))
    monkeypatch.setattr("ndf.training.stage_two.resolve", lambda _: replace(UNIFORM, screen=screen))
    options = ("--label", "verdict", "--input", "x", "--epochs", 2)
    command = ("apply-policy", project[1], *options, "--out", tmp_path / "run")
    said = "left out 3 examples and relabelled 2"
    assert said in cli(*command).stdout and said in (tmp_path / "run" / "report.html").read_text()
    places = [name - 2 for name in data.names()[:5]]
    table = export(tmp_path / "run", project[1])["table"]
    assert table["screening"].take(places).to_pylist() == ["dropped"] * 3 + ["relabelled"] * 2
    assert table["screening"].null_count == len(table) - 5
    given, corrected = (
        read(project[1]),
        export(tmp_path / "run", project[1], corrected=True)["table"].to_pylist(),
    )
    assert [row["x"] for row in corrected] == [
        row["x"] for n, row in enumerate(given[:-1]) if n not in places[:3]
    ]
    other = {"low": "high", "high": "low"}
    assert all(given[n] | {"verdict": other[given[n]["verdict"]]} in corrected for n in places[3:])


def test_images_go_by_file_name_and_the_test_split_is_audited_but_never_kept(tmp_path):
    for split, size in (("train", 60), ("test", 30)):
        for row in range(size):
            (folder := tmp_path / "photos" / split / COLOURS[(row + (row == 7)) % 3]).mkdir(
                parents=True, exist_ok=True
            )
            picture(row % 3, size + row, side=8).save(folder / f"{row}.png")
    ndf.apply_policy(tmp_path / "photos", "uniform", tmp_path / "run", learner="mlp-small", epochs=1)
    rows = export(tmp_path / "run", tmp_path / "photos")["table"].to_pylist()
    suspects = [(row["file"], row["likelier_label"], row["split"]) for row in rows if row["likelier_label"]]
    assert suspects == [("train/blue/7.png", "green", "train"), ("test/blue/7.png", "green", "test")]
    assert len(rows) == 90 and export(tmp_path / "run", tmp_path / "photos", kept=True)["rows"] == 59
    export(tmp_path / "run", tmp_path / "photos", kept := tmp_path / "out" / "kept.csv", kept=True)
    assert ndf.load_data(kept).encoder.kind == "image"


def test_clean_texts_have_no_suspects(text_folder, tmp_path):
    ndf.apply_policy(text_folder, "uniform", tmp_path / "run", epochs=1)
    said = cli("export", tmp_path / "run", text_folder, "--out", tmp_path / "out.parquet").stdout
    assert "None of the 200 labels looks wrong" in said


def test_released_run_folders_are_exported(project, digits, tmp_path):
    table = export(V1 / "run", "digits")["table"]  # This one has no examples.csv.
    assert table["times_trained"].null_count == len(digits.train) and not table["suspicion"].null_count
    # That release held out other rows, so they are matched by line.
    saved = read(V1 / "table-run" / "examples.csv")
    labels = {int(row["example"]): row["label"] for row in saved}
    header = (V1 / "table.csv").read_text().splitlines()[0].split(",")
    label = json.loads((V1 / "table-run" / "preprocessing.json").read_text())["encoder"]["layout"]["label"]
    with (tmp_path / "people.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys([*header, label])))
        writer.writeheader()
        inputs = read(V1 / "table.csv")
        writer.writerows(inputs[n % len(inputs)] | {label: labels.get(n, "no")} for n in range(2, 402))
    rows = export(V1 / "table-run", tmp_path / "people.csv")["table"].to_pylist()
    trained = {line: row["times_trained"] for line, row in enumerate(rows, 2) if row["split"] == "train"}
    assert trained == {int(row["example"]): int(row["times_trained"]) for row in saved}


def test_bad_input_gets_one_line_and_writes_nothing(project, tmp_path):
    run, data = project
    out = ("--out", tmp_path / "out" / "audit.csv")
    header, *lines = data.read_text().splitlines()
    (other := tmp_path / "other.csv").write_text("\n".join([header, *reversed(lines)]))
    assert refused("export", run, other, *out).startswith("Error: other.csv does not have the rows")
    other.write_text(data.read_text().replace("1", "2"))  # The labels are as they were.
    assert refused("export", run, other, *out).startswith("Error: other.csv does not have the rows")
    assert "choose one" in refused("export", run, data, "--kept", "--corrected", *out)
    assert "not a finished run" in refused("export", tmp_path, data, *out)
    assert "is an input" in refused("export", run, data, "--out", data, "--overwrite")
    assert "is an input" in refused("export", run, data, "--out", run / "examples.csv", "--overwrite")
    (shutil.copytree(run, tmp_path / "run") / "examples.csv").write_text("a,b\n1,2\n")
    assert "damaged" in refused("export", tmp_path / "run", data, *out)
    assert not (tmp_path / "out").exists()
