import json
from dataclasses import replace

import pytest
import torch
from helpers import by_difficulty, drop_easy
from safetensors.torch import save_file

import ndf
from ndf.search.algorithms.reinforce import initial_policy
from ndf.selection.describe import keep_table
from ndf.policy.file import metadata, save_policy


@pytest.mark.parametrize("policy", [drop_easy(), initial_policy("fresh", 10, 0)])
def test_a_policy_survives_saving_and_its_bytes_repeat(policy, tmp_path):
    policy = replace(policy, about={"note": "é"})
    for name in "ab":
        save_policy(policy, tmp_path / name)
    loaded = ndf.load_policy(tmp_path / "a")
    assert metadata(loaded) == metadata(policy) and torch.equal(loaded.weights, policy.weights)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    save_policy(drop_easy(), tmp_path / "p")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        save_policy(drop_easy("fresh"), tmp_path / "p")
    assert [path.name for path in tmp_path.iterdir()] == ["p"]
    assert ndf.load_policy(tmp_path / "p").signal == "remembered"


def test_every_truncation_is_a_clear_error(tmp_path):
    save_policy(drop_easy(), tmp_path / "p")
    whole = (tmp_path / "p").read_bytes()
    for length in range(0, len(whole), 7):
        (tmp_path / "p").write_bytes(whole[:length])
        with pytest.raises(ndf.NdfError, match="truncated"):
            ndf.load_policy(tmp_path / "p")


def test_foreign_files_are_refused(tmp_path):
    torch.save({"weights": torch.zeros(17)}, tmp_path / "pickle")
    save_file({"weights": torch.zeros(17)}, tmp_path / "model")
    for name in ("pickle", "model"):
        with pytest.raises(ndf.NdfError, match="not an ndf policy"):
            ndf.load_policy(tmp_path / name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "newer ndf; upgrade"),
        ({"features": ["telepathy"]}, "'features'"),
        ({"features": ["age"]}, "do not match"),
        ({"floor": 0}, "'floor'"),
        ({"floor": "low"}, "'floor'"),
        ({"hidden": [10**15]}, "do not match"),
        ({"features": ["label"], "classes": 10**12}, "'classes'"),
        ({"signal": None}, "'signal'"),
    ],
)
def test_bad_metadata_is_refused(tmp_path, change, message):
    policy = drop_easy()
    save_file({"weights": policy.weights}, tmp_path / "p", {"ndf": json.dumps(metadata(policy) | change)})
    with pytest.raises(ndf.NdfError, match=message):
        ndf.load_policy(tmp_path / "p")


def test_only_a_policy_tied_to_a_class_count_is_refused_elsewhere(text_folder):
    assert ndf.apply_policy(text_folder, drop_easy(), epochs=3)["test_accuracy"] > 0.9
    with pytest.raises(ndf.NdfError, match="for 10 classes and the data has 2"):
        ndf.apply_policy(text_folder, initial_policy("fresh", 10, 0))


def test_the_keep_table_reads_the_weights():
    table = torch.tensor(keep_table(by_difficulty(9, 9, 9, 0, 0, -9, -9))["keep"])
    expected = torch.tensor([1, 1, 1, 0.5, 0.5, 0.05, 0.05])[:, None].expand(7, 5)
    torch.testing.assert_close(table, expected, atol=1e-3, rtol=0)
