import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from helpers import COLOURS, MOODS, cli, picture
from released import V1

import ndf
from ndf import Classifier


@pytest.fixture(scope="module")
def runs(image_folder, text_folder, table_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ndf.report.page.Page.plot", lambda *_: None)
        for kind, source in {"image": image_folder, "text": text_folder, "table": table_file}.items():
            ndf.apply_policy(source, "uniform", folder / kind, epochs=3, batch_size=16)
    return folder


def labels(result):
    return [row["label"] for row in result["predictions"]]


def test_a_table_gives_the_same_answers_in_every_form(runs, table_file):
    classifier, frame = Classifier(runs / "table"), pd.read_csv(table_file)
    expected = classifier.probabilities(table_file)
    assert expected.shape == (300, 2) and classifier.predict(frame)["accuracy"] == 1
    inputs = frame[["x", "colour"]]
    for given in (
        frame[["label", "colour", "x"]].astype({"colour": "category"}),
        pa.Table.from_pandas(frame),
        frame.to_dict("list"),
        frame.to_dict("records"),
        inputs.to_numpy(),
        inputs.to_numpy().tolist(),
        pd.DataFrame(inputs.to_numpy()),
    ):
        np.testing.assert_allclose(classifier.probabilities(given), expected, atol=1e-6)
    for one in (frame.to_dict("records")[4], inputs.to_numpy()[4], frame.iloc[4][::-1]):
        np.testing.assert_allclose(classifier.probabilities(one), expected[4:5], atol=1e-6)
    assert labels(classifier.predict([{"x": 2, "colour": None}, {"x": -2}])) == ["=high", "low"]


def test_numbers_come_as_an_array_or_a_tensor(tmp_path):
    points = np.random.default_rng(0).normal(size=(200, 3))
    np.savez(tmp_path / "data.npz", x=points, label=points[:, 2] > 0)
    ndf.apply_policy(tmp_path / "data.npz", "uniform", tmp_path / "run", epochs=2)
    classifier = Classifier(tmp_path / "run")
    expected = classifier.probabilities(tmp_path / "data.npz")
    for given in (points, torch.tensor(points), {"x": points}):
        np.testing.assert_allclose(classifier.probabilities(given), expected, atol=1e-5)


def test_texts_and_a_run_that_is_read_only_once(runs, tmp_path, monkeypatch):
    classifier = Classifier(shutil.copytree(runs / "text", tmp_path / "run"))
    shutil.rmtree(tmp_path / "run")
    texts = ["so awful", "great"]
    for given in (texts, np.array(texts), pd.Series(texts), iter(texts), pd.DataFrame({"text": texts})):
        assert labels(classifier.predict(given)) == list(MOODS)
    assert labels(ndf.predict(runs / "text", texts)) == list(MOODS)
    monkeypatch.chdir(tmp_path)
    Path("great").write_text("awful\nawful")
    assert labels(classifier.predict("great")) == [MOODS[1]]
    assert labels(classifier.predict(Path("great"))) == [MOODS[0]] * 2


def test_images_in_every_form(runs, tmp_path):
    classifier, images = Classifier(runs / "image"), [picture(colour) for colour in range(3)]
    stack, paths = np.stack(images), [tmp_path / f"{name}.png" for name in COLOURS]
    for image, path in zip(images, paths, strict=True):
        image.save(path)
    assert labels(classifier.predict(images)) == list(COLOURS)
    expected, floats = classifier.probabilities(images), torch.tensor(stack).permute(0, 3, 1, 2) / 255
    encoded = [path.read_bytes() for path in paths]
    for given in (stack, list(stack), floats, list(floats), paths, encoded, {"img": images}):
        np.testing.assert_allclose(classifier.probabilities(given), expected, atol=1e-6)
    for one in (images[1], stack[1], floats[1], encoded[1], paths[1]):
        np.testing.assert_allclose(classifier.probabilities(one), expected[1:2], atol=1e-5)


def test_a_released_run_takes_inputs_in_memory():
    classifier = Classifier(V1 / "table-run")
    expected = classifier.probabilities(V1 / "table.csv")
    np.testing.assert_allclose(classifier.probabilities(pd.read_csv(V1 / "table.csv")), expected, atol=1e-6)


def test_the_command_gives_every_probability(runs, table_file, tmp_path):
    for flags in ((), ("--overwrite",)):
        command = ("predict", runs / "table", table_file, "--probabilities", "--out", tmp_path / "p.csv")
        assert cli(*command, *flags).exit_code == 0
    for row in csv.DictReader(io.StringIO((tmp_path / "p.csv").read_text())):
        chances = float(row["p(low)"]), float(row["p(=high)"])
        assert sum(chances) == pytest.approx(1, abs=1e-5) and max(chances) == float(row["probability"])


@pytest.mark.parametrize(
    ("kind", "given", "cause"),
    [
        ("table", [[1, "red", 3]], r"reads 2 values a row \(x, colour\), not 3"),
        ("table", [[1, "red"], [2]], "differ in length"),
        ("table", {"x": [1, 2], "colour": ["red"]}, "differ in length"),
        ("table", {"x": [1]}, "no column 'colour'"),
        ("table", np.zeros((2, 2, 2)), "reads tables"),
        ("text", [], "no rows"),
        ("text", None, "reads texts"),
        ("text", [1, 2], "reads texts"),
        ("text", [picture(0)], "reads texts"),
        ("text", {"title": ["great"]}, "no column 'text'"),
        ("image", [], "no rows"),
        ("image", [1.5], "reads images"),
        ("image", np.zeros(5), "not a stack of images"),
        ("image", [b"text"], "not an image"),
    ],
)
def test_bad_inputs_are_refused(kind, given, cause, runs):
    with pytest.raises(ndf.NdfError, match=cause):
        ndf.predict(runs / kind, given)
