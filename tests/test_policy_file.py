import json
import math
from dataclasses import replace

import pytest
import torch
from helpers import by_margin, drop_easy, random_policy
from safetensors.torch import save_file

import ndf
from ndf.policy import features
from ndf.policy.file import metadata, save_policy
from ndf.search.algorithms.reinforce import initial_policy
from ndf.selectors.methods import keep_table

NESTED = replace(random_policy(), fallback=random_policy(names=features.LOSSES, seed=1))


@pytest.mark.parametrize("policy", [drop_easy(), NESTED, initial_policy("filter", "fresh", 10, 0)])
def test_a_policy_survives_saving_and_its_bytes_repeat(policy, tmp_path):
    policy = replace(policy, about={"note": "é"})
    for name in "ab":
        save_policy(policy, tmp_path / name)
    loaded = ndf.load_policy(tmp_path / "a")
    assert metadata(loaded) == metadata(policy) and torch.equal(loaded.weights, policy.weights)
    assert loaded.fingerprint() == policy.fingerprint() and metadata(loaded)["format_version"] == 2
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
        ({"format_version": 99}, "newer ndf; upgrade"),
        ({"features": ["telepathy"]}, "'features'"),
        ({"features": ["recency"]}, "'weights'"),
        ({"floor": 0}, "'floor'"),
        ({"floor": "low"}, "'floor'"),
        ({"hidden": 10**15}, "'hidden'"),
        ({"hidden": [1]}, "'hidden'"),
        ({"hidden": 5}, "'weights'"),
        ({"format_version": "2"}, "'format_version'"),
        ({"run_features": ["margin"]}, "'run_features'"),
        ({"run_hidden": -1}, "'run_hidden'"),
        ({"features": [["margin"]]}, "'features'"),
        ({"features": ["margin", "unseen", "label"]}, "'classes'"),
        ({"weighted": "yes"}, "'weighted'"),
        ({"pool": 0}, "'pool'"),
        ({"sharpness": math.nan}, "'sharpness'"),
        ({"max_weight": 0.5}, "'max_weight'"),
        ({"mode": ["filter"]}, "'mode'"),
        ({"about": None}, "'about'"),
        ({"fallback": "general"}, "'fallback'"),
        ({"fallback": {}}, "'mode'"),
        ({"fallback": NESTED.settings()["fallback"] | {"weights": [0.0]}}, "'weights'"),
        ({"fallback": NESTED.settings()["fallback"] | {"weights": ["a"]}}, "'weights'"),
        ({"fallback": NESTED.settings()["fallback"]}, "'fallback'"),  # It is an ordering inside a filter.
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
        ndf.apply_policy(text_folder, initial_policy("filter", "fresh", 10, 0))


def test_the_keep_table_reads_the_weights():
    table = torch.tensor(keep_table(by_margin(9, -9, "fresh"))["keep"])
    expected = torch.tensor([1, 1, 1, 1, 0.5, 0.1, 0.1])[:, None].expand(7, 5)
    torch.testing.assert_close(table, expected, atol=0.02, rtol=0)


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_weights_that_are_not_finite_are_refused(value, tmp_path):
    policy = drop_easy()
    policy.weights[0] = value
    save_policy(policy, tmp_path / "p")
    with pytest.raises(ndf.NdfError, match="'weights'"):
        ndf.load_policy(tmp_path / "p")


def test_the_fingerprint_covers_what_decides_behaviour_and_nothing_else():
    changes = [{"pool": 2}, {"sharpness": 1.0}, {"weighted": False}, {"max_weight": 2.0}, {"fallback": None}]
    changes += [{}, {"fallback": random_policy(names=features.LOSSES, seed=2)}]
    assert len({replace(NESTED, **change).fingerprint() for change in changes}) == len(changes)
    assert replace(NESTED, about={"name": "other"}).fingerprint() == NESTED.fingerprint()
