"""Data that can give a false figure or a wrong answer unless it is grouped, noted or refused."""

import numpy as np
import pytest
from PIL import Image
from test_held_out import load, memoriser_accuracy

import ndf
from ndf.data import overlap


def visits(name, ids, each):
    random = np.random.default_rng(0)
    owner = np.repeat(np.arange(len(ids)), each)
    values = random.normal(size=(len(ids), 4))[owner] + random.normal(0, 0.01, (len(owner), 4))
    return dict(zip("abcd", values.T, strict=True)) | {name: np.array(ids)[owner], "label": owner % 2}


def warnings_on(folder, train, test):
    (folder / "new").mkdir()
    load(folder / "new", test, inputs=next(iter(test)))
    said = []
    data = load(folder, train, test=folder / "new/data.csv", warn=said.append)
    return data, data.load_test(), " ".join(said)


def test_a_second_id_does_not_cancel_the_first(tmp_path):
    data = load(tmp_path, {"doctor_id": np.arange(1000) % 31} | visits("patient_id", range(100), 10))
    assert memoriser_accuracy(data) < 0.8
    assert "share 31 values of 'doctor_id'" in " ".join(data.notes)


@pytest.mark.parametrize("name", ["subject_id", "caseid", "patient", "PATNO", "subj", "subject#"])
def test_a_few_owners_are_left_out_and_grouped(name, tmp_path):
    data = load(tmp_path, visits(name, list("ABCDEFGH"), 30))
    assert data.encoder.layout.inputs == list("abcd") and len(data.load_test()) == 60
    assert f"Rows with the same {name!r} are on one side of the split." in data.notes


def test_a_column_that_determines_the_label_is_noted(tmp_path):
    assert "determined by eid alone" in " ".join(load(tmp_path, visits("eid", range(30), 5)).notes)


def test_ids_shared_with_the_test_set_are_counted(tmp_path):
    said = warnings_on(tmp_path, visits("patient", range(20), 1), visits("patient", range(15, 25), 3))[2]
    assert "5 of the test set's 10 values of 'patient'" in said


def test_copies_of_few_bits_stay_together(tmp_path):
    bits = np.tile(np.random.default_rng(0).integers(0, 2, (9, 200)), 5)
    data = load(tmp_path, dict(zip([*"abcdefgh", "label"], bits, strict=True)))
    assert overlap(data.train, data.load_test()) == 0


def test_booleans_map_by_value_and_a_blank_column_is_noted(tmp_path):
    rest = {"label": [0, 1] * 15}
    train = {"ok": ["True", "False", "unknown"] * 10, "size": np.sin(range(30))} | rest
    test = {"ok": ["1", "0", "unknown"] * 10, "size": [""] * 30} | rest
    data, new, said = warnings_on(tmp_path, train, test)
    assert new.inputs[:, :3].equal(data.train.inputs[:, :3]) and "wholly blank" in said


def test_texts_of_unseen_words_are_noted(tmp_path):
    train, test = ({"text": texts, "label": [0, 1]} for texts in (["so good", "bad"], ["zz qq", "bad"]))
    assert "guess at 1 text " in warnings_on(tmp_path, train, test)[2]


def test_no_data_pixels_are_ignored_and_another_scale_is_noted(tmp_path):
    pixels, said = np.linspace(0, 1, 64, dtype="float32").reshape(8, 8), []
    pixels[0, :2] = -9999, -5000
    for name, scale in (("train/a", 1), ("train/b", 1), ("test/a", 255)):
        (tmp_path / name).mkdir(parents=True)
        Image.fromarray(pixels * scale).save(tmp_path / name / "0.tif")
    data = ndf.load_data(tmp_path, warn=said.append)
    data.load_test()
    assert len(data.train.inputs.unique()) > 60 and "same scale" in said[0]


def test_continuous_targets_are_refused_and_many_classes_are_not(tmp_path):
    random = np.random.default_rng(0)
    x, y, z = random.normal(size=(3, 1000))
    for columns in (
        {"x": x, "y": y, "weight": z, "sex": ["m", "f"] * 500},
        {"x": x, "target": random.integers(0, 300, 1000)},
        {"x": x, "target": random.integers(18, 90, 1000)},
    ):
        with pytest.raises(ndf.NdfError, match=r"is continuous.*--label"):
            load(tmp_path, columns)
    assert len(load(tmp_path, columns, label="target").classes) == 72
    for count in (150, 1000):
        assert len(load(tmp_path, {"x": np.tile(x, 3), "target": np.arange(3000) % count}).classes) == count


@pytest.mark.parametrize("extra", ["-100", "-999", "#VALUE!", "n.a.", "--", "yes no True"])
def test_markers_and_other_spellings_add_no_class(extra, tmp_path):
    labels = ["0", "1", "0", "1", *extra.split()] * 10
    assert load(tmp_path, {"x": np.sin(range(len(labels))), "label": labels}).classes == ("0", "1")


def test_predictions_in_a_folder_are_not_its_data(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        Image.new("L", (8, 8)).save(tmp_path / name / "0.png")
    (tmp_path / "metadata.csv").write_bytes(b"input,label,probability\na/0.png,b,1.0\nb/0.png,a,1.0\n")
    assert ndf.load_data(tmp_path).train.labels.tolist() == [0, 1]


@pytest.mark.parametrize(("low", "high", "shape"), [(0, 4095, (4, 8, 8)), (-3, 3, (4, 8, 8, 3))])
def test_npz_images_take_the_scale_of_training(low, high, shape, tmp_path):
    x, y = np.linspace(low, high, np.prod(shape)).reshape(shape), np.arange(4) % 2
    np.savez(tmp_path / "a.npz", x_train=x, y_train=y, x_test=x[:2], y_test=y[:2])
    data = ndf.load_data(tmp_path / "a.npz")
    assert len(data.train.inputs.unique()) == 256 and data.load_test().inputs.equal(data.train.inputs[:2])


@pytest.mark.parametrize(("header", "start"), [('"a" "b" "label"', '"{}" '), ("# a b label", "")])
def test_headers_of_r_and_numpy(header, start, tmp_path):
    rows = [f"{start.format(row + 1)}{row / 7:.2f} {row % 5}.5 {row % 2}" for row in range(30)]
    (tmp_path / "a.txt").write_text("\n".join([header, *rows]))
    assert ndf.load_data(tmp_path / "a.txt").encoder.layout.inputs == ["a", "b"]
