import os
import shutil
from pathlib import Path

import datasets
import huggingface_hub
import numpy as np
import pytest
import torch
from helpers import COLOURS, picture, write_split
from PIL import Image

import ndf
from ndf.data.augment import draw_moves, moved
from ndf.data.encoding.images import ImageEncoder
from ndf.data.encoding.text import PAD, UNKNOWN, TextEncoder
from ndf.data.labels import read_labels
from ndf.data.reading import sources
from ndf.data.splits import stratified


def test_images_decode_to_their_pixels(image_folder):
    data = ndf.load_data(image_folder)
    assert data.classes == COLOURS and data.train.inputs.dtype == torch.uint8
    assert np.array_equal(data.train.inputs[4], picture(1, seed=154))
    assert data.load_test().labels.tolist() == [0, 1, 2] * 10


def test_digits_decode_to_the_same_tensors_in_every_release(digits):
    prints = digits.train.fingerprint(), digits.load_test().fingerprint()
    assert prints == ("d0e7f90232efee04cb03", "1f428673920c56702323") and digits.notes == ()


def test_other_sizes_and_modes_are_converted(tmp_path):
    Image.new("RGB", (40, 30), (200, 200, 200)).save(tmp_path / "large.png")
    Image.fromarray(np.full((4, 4), 200 * 257, np.uint16)).save(tmp_path / "deep.png")
    assert (ImageEncoder(4, 4, 1).encode(sorted(tmp_path.iterdir())) == 200).all()


def test_the_vocabulary_comes_from_training_text_only(text_folder):
    data = ndf.load_data(text_folder)
    assert {"onlytrain", "na"} <= set(data.encoder.vocabulary) and "onlytest" not in data.encoder.vocabulary
    assert (data.load_test().inputs == UNKNOWN).any() and not (data.train.inputs == UNKNOWN).any()


def test_a_long_text_keeps_its_ends_and_an_empty_one_has_a_token():
    encoder = TextEncoder(["a", "b", "c", "d", "e", "f", "it's"], length=4)
    encoded = encoder.encode(encoder.tokeniser(["A b, c<br />d e F", "", "It’s new", "?!"]))
    assert [encoder.show(row) for row in encoded] == ["a b e f", "[?]", "it's [?]", "[?]"]
    assert encoded[2, 2:].tolist() == [PAD, PAD]


def test_decoding_happens_once_and_again_when_the_source_or_the_cache_changes(
    image_folder, tmp_path, monkeypatch
):
    folder, reads = shutil.copytree(image_folder, tmp_path / "data"), []
    monkeypatch.setenv("NDF_CACHE", str(tmp_path / "cache"))
    read = sources.Source.read
    monkeypatch.setattr(sources.Source, "read", lambda *given: reads.append(given[1]) or read(*given))
    first = ndf.load_data(folder).train
    assert ndf.load_data(folder).train.fingerprint() == first.fingerprint() and reads == ["train", "test"]
    assert len(list(folder.iterdir())) == 2

    (entry,) = (tmp_path / "cache").iterdir()
    whole, expected = entry.read_bytes(), first.fingerprint()
    for damaged in (whole[:-9] + b"\xff" * 9, whole[:50], whole.replace(b"green", b"groan")):
        entry.write_bytes(damaged)
        again = ndf.load_data(folder)
        assert again.train.fingerprint() == expected and again.classes == COLOURS
    shutil.copy(folder / "test-00000-of-00001.parquet", folder / "train-00000-of-00001.parquet")
    assert len(ndf.load_data(folder).train) == 30 and reads.count("train") == 5


def test_a_built_in_name_is_looked_for_locally_then_on_the_hub(image_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("NDF_DATA", str(tmp_path))
    shutil.copytree(image_folder, tmp_path / "mnist")
    assert sources.find("MNIST").place == tmp_path / "mnist"

    monkeypatch.setattr(huggingface_hub.HfApi, "dataset_info", lambda *_, **__: None)
    asked, load = [], datasets.load_dataset_builder
    monkeypatch.setattr(
        datasets, "load_dataset_builder", lambda path, **k: asked.append(path) or load(str(image_folder), **k)
    )
    assert len(ndf.load_data("cifar10").train) == len(ndf.load_data("someone/colours").train) == 150
    assert asked == ["uoft-cs/cifar10", "someone/colours"]
    data = ndf.load_data("someone/colours")
    assert data.classes == COLOURS and data.load_test().labels.tolist() == [0, 1, 2] * 10


def test_an_unreachable_hub_is_tried_once(monkeypatch):
    tries = []

    def refuse(_, name, timeout):
        tries.append(timeout)
        raise ConnectionError("Connection refused\nand a long story")

    monkeypatch.setattr(huggingface_hub.HfApi, "dataset_info", refuse)
    monkeypatch.setattr(datasets, "load_dataset_builder", None)
    with pytest.raises(ndf.NdfError, match=r"^cannot reach the Hub for a/b: Connection refused; [^\n]*$"):
        ndf.load_data("a/b")
    assert tries == [5]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"text": ["a", "b"], "body": ["c", "d"], "label": [0, 1]}, "pass --input .*text, body"),
        ({"text": ["a", "b"], "stars": [0, 1]}, "pass --label: text, stars"),
        ({"text": ["a", "b"], "label": [None, None]}, "no row of .* has a label"),
        ({"text": ["a", "b"], "label": [1, 1]}, "only one class"),
    ],
)
def test_unusable_data_is_refused_with_the_cause(tmp_path, columns, message):
    write_split(tmp_path, "train", columns)
    with pytest.raises(ndf.NdfError, match=message):
        ndf.load_data(tmp_path)


def test_csv_words_that_look_like_missing_values_stay_words(tmp_path):
    (tmp_path / "train.csv").write_text("text,label\nnull,None\nNA,some\n")
    data = ndf.load_data(tmp_path)
    assert data.classes == ("None", "some") and data.encoder.vocabulary == ["null", "na"]


def test_splits_agree_on_class_numbers(tmp_path):
    write_split(tmp_path, "train", {"text": ["a"] * 3, "label": [10, 2, 1]})
    write_split(tmp_path, "test", {"text": ["a"] * 2, "label": [10, 2]})
    data = ndf.load_data(tmp_path)
    assert data.classes == ("1", "2", "10") and data.load_test().labels.tolist() == [2, 1]


@pytest.mark.parametrize("seed", range(20))
def test_a_stratified_cut_is_a_seeded_partition_in_proportion(seed):
    random = torch.Generator().manual_seed(seed)
    labels = (torch.rand(10 + 37 * seed, generator=random) ** 3 * 6).long()
    count = int(torch.randint(len(labels) + 1, (), generator=random))
    chosen, rest = stratified(labels, count, seed)
    assert len(chosen) == count and sorted([*chosen.tolist(), *rest.tolist()]) == list(range(len(labels)))
    expected = labels.bincount(minlength=6) * count / len(labels)
    assert (labels[chosen].bincount(minlength=6) - expected).abs().max() <= 1
    assert torch.equal(chosen, stratified(labels, count, seed)[0])


def test_label_noise_is_exact_fixed_and_only_in_training(digits):
    noisy, again = (ndf.load_data("digits", label_noise=0.3) for _ in range(2))
    assert (noisy.train.labels != digits.train.labels).sum() == round(0.3 * len(digits.train))
    assert torch.equal(noisy.train.labels, again.train.labels)
    assert torch.equal(noisy.load_test().labels, digits.load_test().labels)


@pytest.mark.parametrize(
    "text",
    [
        "id,mine\n1,2\n2,0\n3,1\n",
        "\ufeffid;Mine\r\n1;2,0\r\n;\r\n2;0,0\r\n3;1,0\r\n\r\n",
        "My labels\n\nid\tmine\n1\tBLUE\n2\tred\n3\t green \n",
        'id, "mine"\n"a,b", 2.0\n2, 0.0\n3, 1.0',
        "mine\nblue\nred\ngreen\n",
    ],
)
def test_label_files_as_people_save_them(tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    assert read_labels(f"{tmp_path}/labels.csv:mine", 3, COLOURS).tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"mine\n0\n1\n", "2 labels, but the training split has 3"),
        (b"mine\n0\n3\n1\n", "line 3: '3' is not a class"),
        (b"id,mine\n1,0\n2,\n3,1\n", "line 3: '' is not a class"),
        (b"yours\n0\n1\n2\n", "no column 'mine'"),
        ("mine\n0\n1\n2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_label_files_name_the_cause(tmp_path, content, message):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(ndf.NdfError, match=message):
        read_labels(f"{tmp_path}/labels.csv:mine", 3, COLOURS)


def test_numeric_class_names_win_over_class_numbers(tmp_path):
    (tmp_path / "l.csv").write_text("stars\n1\n2.0\n")
    assert read_labels(f"{tmp_path}/l.csv:stars", 2, ("1", "2", "3")).tolist() == [0, 1]


def test_augmentation_gives_every_shift_and_flip_and_nothing_else():
    image = torch.arange(5 * 6 * 3, dtype=torch.uint8).view(5, 6, 3)
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)), "edge")
    crops = [padded[row : row + 5, column : column + 6] for row in range(3) for column in range(3)]
    made = moved(image.expand(400, -1, -1, -1), draw_moves(400, 1, True, torch.Generator().manual_seed(0)))
    assert {each.numpy().tobytes() for each in made} == {c[:, ::d].tobytes() for c in crops for d in (1, -1)}


def real(name, *values):
    return pytest.param(name, *values, marks=pytest.mark.real_data(name))


@pytest.mark.parametrize(
    ("name", "shape", "test_size", "epochs", "least"),
    [
        real("mnist", (60_000, 28, 28, 1), 10_000, 0.5, 0.94),
        real("cifar10", (50_000, 32, 32, 3), 10_000, 0.2, 0.45),
        real("imdb", (25_000, 448), 25_000, 0.5, 0.8),
    ],
)
def test_both_stages_run_on_the_real_data(name, shape, test_size, epochs, least):
    data = ndf.load_data(name)
    assert data.train.inputs.shape == shape and len(data.load_test()) == test_size
    policy = ndf.train_policy(data, episodes=4, subset=200, epochs=1, workers=1, device="cpu")
    assert ndf.apply_policy(data, policy, epochs=epochs, device="cpu")["test_accuracy"] > least


@pytest.mark.real_data("cifar10", "cifar10n")
def test_the_crowd_labels_line_up_with_cifar10():
    crowd = ndf.load_data(
        "cifar10", labels=f"{Path(os.environ.get('NDF_DATA', 'data'))}/cifar10n/labels.csv:worse_label"
    )
    wrong = crowd.train.labels != ndf.load_data("cifar10").train.labels
    assert wrong.float().mean() == pytest.approx(0.402, abs=0.001)
