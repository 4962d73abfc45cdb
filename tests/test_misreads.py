"""Ordinary files that are easy to misread in silence, or to refuse."""

import shutil
import subprocess
import sys
from unicodedata import normalize

import datasets
import huggingface_hub
import numpy as np
import openpyxl
import pytest
import torch
from helpers import cli, picture, refused, write_split
from PIL import Image
from test_files import PEOPLE, fill, lines, prints

import ndf
from ndf.data.encoding.text import Tokeniser


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (normalize("NFD", "Tuyệt İyi 한국"), "tuyệt iyi 한국"),
        ("ＧＯＯＤ ﬁne ｶﾞ 𝐁old", "good fine ガ bold"),
        ("so👍👍bad ❤\ufe0f ★, $5", "so 👍 👍 bad ❤ ★ 5"),
        ("ລາວ ខម မန", "ລ າ ວ ខ ម မ န"),
        ("  हिन्दी\u00a0it’s  ", "हिन्दी it's"),
    ],
)
def test_words(text, words):
    assert Tokeniser()(["", text, "?"]).to_pylist() == [[], words.split(), []]


def smokers(yes, no):
    return lines(
        [{"x": row % 7, "smoker": (no, yes)[row % 3 > 0], "label": (no, yes)[row % 2]} for row in range(30)]
    )


@pytest.mark.parametrize("first", [("True", "False"), ("1", "0"), ("yes", "NO")])
@pytest.mark.parametrize("second", [("TRUE", "false"), ("1.0", "0.0")])
def test_booleans_agree_however_they_are_spelled(write, first, second):
    data = ndf.load_data(write(smokers(*first)), test=write(smokers(*second), "test.csv"))
    assert data.train.fingerprint() == data.load_test().fingerprint()


@pytest.mark.parametrize("change", [{"city": lambda city: city[:2]}, {"age": lambda _: "old"}])
def test_a_column_of_wholly_unseen_values_is_an_error(write, change):
    data = ndf.load_data(write(lines()), test=write(lines(**change), "test.csv"))
    with pytest.raises(ndf.NdfError, match=f"column '{next(iter(change))}' has only unseen values"):
        data.load_test()


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("float32", 0, 1), ("float32", -3, 3), ("uint16", 0, 4095)]
)
def test_deep_images_are_scaled_by_the_range_of_the_training_set(tmp_path, dtype, low, high):
    ramp = np.linspace(0, 1, 64).reshape(8, 8)
    for split, name, top in (("train", "a", 1), ("train", "b", 0.5), ("test", "b", 0.5)):
        (tmp_path / split / name).mkdir(parents=True)
        Image.fromarray((low + ramp * top * (high - low)).astype(dtype)).save(
            tmp_path / split / name / "0.tif"
        )
    data = ndf.load_data(tmp_path)
    assert np.allclose(data.train.inputs[..., 0], [ramp * 255, ramp * 127.5], atol=1)
    assert torch.equal(data.load_test().inputs[0], data.train.inputs[1])


def test_shrinking_is_said(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        picture(0).resize((300, 150)).save(tmp_path / name / "0.jpg")
    assert "Shrank the images from 300×150 pixels to 64×32." in ndf.load_data(tmp_path).notes


@pytest.mark.parametrize("name", ["y", "target"])
@pytest.mark.parametrize(
    "value", [lambda row: row * 1.37, lambda row: 25 + 3 * (row % 130), lambda row: 18 + row % 70]
)
def test_a_continuous_target_is_refused(write, name, value):
    rows = [{"area": row % 50 + 0.5, "garden": row % 2, name: value(row)} for row in range(220)]
    with pytest.raises(ndf.NdfError, match=f"the target '{name}' .* is continuous"):
        ndf.load_data(write(lines(rows)))


def test_many_classes_and_a_y_coordinate_are_not_continuous_targets(write):
    assert len(ndf.load_data(write(lines([{"a": n % 7, "y": n % 120} for n in range(360)]))).classes) == 120
    points = [{"x": n / 7, "y": n / 3, "side": "ab"[n % 2]} for n in range(50)]
    assert ndf.load_data(write(lines(points))).classes == ("a", "b")


@pytest.mark.parametrize(
    ("counts", "classes"),
    [
        ({"no": 20, "yes": 20, "N/A": 3, "NULL": 3, "": 2, "None": 20}, "no yes"),
        ({"cat": 20, "dog": 20, "NA": 3, "?": 1, "nan": 1}, "cat dog"),
        ({"EU": 20, "APAC": 20, "NA": 3}, "APAC EU NA"),
        ({"Mild": 20, "Severe": 20, "None": 3}, "Mild None Severe"),
        ({"+": 20, "-": 3}, "+ -"),
        ({"0": 20, "1": 20, "-1": 2}, "0 1"),
        ({"0": 20, "1": 20, "2": 20, "-1": 20}, "0 1 2"),
        ({"0": 20, "1": 20, "-1": 10}, "-1 0 1"),
        ({"1": 20, "-1": 2}, "-1 1"),
    ],
)
def test_unlabelled_rows_are_counted_and_left_out(write, counts, classes):
    labels = [label for label, count in counts.items() for _ in range(count)]
    path = write(lines([{"x": row + 0.5, "label": label} for row, label in enumerate(labels)]))
    data, kept = ndf.load_data(path), sum(counts[name] for name in classes.split())
    assert list(data.classes) == classes.split() and len(data.train) + len(data.load_test()) == kept
    assert (f"Left out {len(labels) - kept} unlabelled" in " ".join(data.notes)) == (kept < len(labels))
    assert [labels[line - 2] for line in data.names()] == [data.classes[n] for n in data.train.labels]
    assert set(ndf.load_data(path, unlabelled="").classes) == set(counts) - {""}


def test_nearly_empty_columns_do_not_hide_the_text_or_the_label(write):
    rows = [
        f"{'ab'[n % 2]},message number {n},{f'and more {n},too' if n % 40 == 3 else ','}" for n in range(90)
    ]
    layout = ndf.load_data(write("\n".join(["v1,v2,,", *rows]))).encoder.layout
    assert (layout.label, layout.inputs) == ("v1", ["v2"])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_encoding_reaches_every_file(write, tmp_path, encoding):
    train, test, labels = (write(lines().encode(encoding), f"{name}.csv") for name in "abc")
    data = ndf.load_data(train, test=test, labels=f"{labels}:label", encoding=encoding)
    assert prints(data) == prints(ndf.load_data(write(lines()), test=write(lines(), "d.csv")))
    ndf.apply_policy(data, "uniform", run := tmp_path / "run", epochs=1)
    assert "--encoding" in refused("predict", run, test)
    assert (
        cli("predict", run, test, "--encoding", encoding).stdout
        == cli("predict", run, tmp_path / "d.csv").stdout
    )
    assert "not a known text encoding" in refused("predict", run, test, "--encoding", "klingon")


def test_a_workbook_reads_as_the_csv_does(write, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this survey"])
    sheet = book.create_sheet("People")
    for row in [[], ["People in May"], list(PEOPLE[0]), *(list(person.values()) for person in PEOPLE)]:
        sheet.append([None, *row])
    book.save(tmp_path / "a.xlsx")
    data, clean = ndf.load_data(tmp_path / "a.xlsx"), ndf.load_data(write(lines()))
    assert prints(data) == prints(clean) and data.names()[0] == clean.names()[0] + 2
    with pytest.raises(ndf.NdfError, match=r"cannot read .*b\.xlsx"):
        ndf.load_data(write("not a workbook", "b.xlsx"))


@pytest.mark.parametrize("separator", [" ", "    "])
def test_columns_separated_by_spaces(write, separator):
    text = lines(separator=separator, gap="?", city='"{}"'.format).replace("\n", " \n  ")
    assert prints(ndf.load_data(write(text, "a.data"))) == prints(ndf.load_data(write(lines())))


@pytest.mark.parametrize("test_labels", [{"label": [-1] * 5}, {"label": [None] * 5}, {}])
def test_an_unlabelled_test_split_gives_way(tmp_path, test_labels):
    write_split(tmp_path, "train", {"text": [f"word {n}" for n in range(20)], "label": [0, 1] * 10})
    write_split(tmp_path, "test", {"text": list("abcde")} | test_labels)
    data = ndf.load_data(tmp_path)
    assert len(data.load_test()) == 4 and "a held-out share is used" in " ".join(data.notes)
    write_split(tmp_path, "validation", {"text": list("abc"), "label": [1, -1, 0]})
    data = ndf.load_data(tmp_path)
    with pytest.warns(UserWarning, match="Left out 1 unlabelled row"):
        assert len(data.train) == 20 and data.load_test().labels.tolist() == [1, 0]


def test_unlabelled_test_images_give_way(tmp_path):
    fill(tmp_path / "pets" / "train"), fill(tmp_path / "pets", ["test"])
    assert len(ndf.load_data(tmp_path / "pets").load_test()) == len(ndf.load_data(tmp_path).load_test()) == 3


def test_a_files_name_is_not_a_split(write, tmp_path):
    names = ["a train 0.png", "test 1.png", *(f"{n}.png" for n in range(8))]
    write(lines([{"file_name": name, "label": n % 2} for n, name in enumerate(names)]), "a/metadata.csv")
    for n, name in enumerate(names):
        picture(0, n).save(tmp_path / "a" / name)
    assert len(ndf.load_data(tmp_path / "a").train) == 8
    assert len(ndf.load_data(write(lines(), "b/blood_test.csv").parent).train) == 32


def test_one_metadata_file_may_label_several_splits(write, tmp_path):
    fill(tmp_path, ("train", "test"), 4)
    names = [f"{split}/{n}.png" for split in ("train", "test") for n in range(4)][:-1]
    write(lines([{"file_name": name, "label": n % 2} for n, name in enumerate(names)]), "metadata.csv")
    data = ndf.load_data(tmp_path)
    assert len(data.train) == 4 and data.load_test().labels.tolist() == [0, 1, 0]


def test_tabs_mixed_with_spaces_and_booleans_as_letters(write):
    rows = [(f"{n}.5", str(n % 7), "FT"[n % 3 > 0], "ab"[n % 2]) for n in range(30)]
    mixed = write("".join("{}   {}  {}\t{}\n".format(*row) for row in rows), "a.data")
    clean = write("\n".join(map(",".join, rows)).replace("T", "1").replace("F", "0"))
    assert prints(ndf.load_data(mixed, label="4")) == prints(ndf.load_data(clean, label="4"))


def test_configs_are_listed_and_a_cached_one_is_read_offline(write, tmp_path, monkeypatch):
    card = "".join(f"- config_name: {name}\n  data_files: {name}.csv\n" for name in ("few", "all"))
    folder = write(f"---\nconfigs:\n{card}---\n", "people/README.md").parent
    write(lines(PEOPLE[:20]), "people/few.csv"), write(lines(), "people/all.csv")
    for config in (None, "other"):
        with pytest.raises(ndf.NdfError, match=r"pass --config .*: few, all"):
            ndf.load_data(folder, config=config)
    assert len(ndf.load_data(folder, config="few").train) == 16

    def unreachable(*_, **__):
        raise ConnectionError("offline")

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", cache := tmp_path / "cache")
    monkeypatch.setattr(huggingface_hub.HfApi, "dataset_info", unreachable)
    datasets.load_dataset_builder(str(folder), "all").download_and_prepare()
    (cache / "people").rename(cache / "someone___people")
    assert len(ndf.load_data("someone/people", config="all").train) == 32
    with pytest.raises(ndf.NdfError, match=r"pass --config .*all"):
        ndf.load_data("someone/people", config="few")


def test_outputs_inside_a_data_folder_are_not_data(write, tmp_path):
    pets = fill(tmp_path / "pets")
    write("stray", "pets/red/checkpoint.pt")
    before = prints(ndf.load_data(pets))
    assert len(before[0]) == 3
    command = ("apply-policy", pets, "--policy", "uniform", "--learner", "mlp-small", "--out", pets / "run")
    assert cli(*command).exit_code == cli(*command, "--resume").exit_code == 0
    markers = [[".ndf.lock"], ["checkpoint.pt"], ["results.json", "results.csv", "runs/a.json"]]
    for number, names in enumerate(markers):
        shutil.copytree(pets / "run" / "plots", pets / "red" / "old" / str(number) / "plots")
        for name in names:
            write("", f"pets/red/old/{number}/{name}")
    shutil.copytree(pets / "run" / "plots", pets / "policy.safetensors.plots")
    assert prints(ndf.load_data(pets)) == before
    with pytest.raises(ndf.NdfError, match="results of an ndf command"):
        ndf.load_data(pets / "run")


def test_a_run_folder_is_hidden_from_the_datasets_library_too(write, tmp_path):
    write("\n".join(f'{{"text": "word {n}", "label": {n % 2}}}' for n in range(20)), "a/rows.json")
    write("{}", "a/run/settings.json"), write("{}", "a/run/preprocessing.json")
    assert len(ndf.load_data(tmp_path / "a").train) == 16


def test_importing_the_loader_leaves_the_slow_libraries_alone():
    code = "import sys, ndf.data.loading; print({'sklearn', 'datasets', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
