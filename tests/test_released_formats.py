"""What version 1 wrote must open in every later release. Never regenerate these fixtures."""

import json
import shutil
import struct

import pytest
import released
from helpers import cli, refused

import ndf
from ndf.selectors.methods import keep_table

V1 = released.V1
OUTPUTS = json.loads((V1 / "outputs.json").read_text())  # as commit 660834b gave them


def test_a_version_1_policy_keeps_its_meaning(digits, tmp_path):
    policy = ndf.load_policy(V1 / "policy.safetensors")
    early = [0.8676, 0.9014, 0.6449, 0.8105, 0.8722, 0.4, 0.05]
    assert [row[0] for row in keep_table(policy)["keep"]] == pytest.approx(early, abs=1e-4)
    assert "beat keep-everything" in cli("inspect", V1 / "policy.safetensors").stdout
    assert ndf.apply_policy(digits, policy, tmp_path)["test_accuracy"] > 0.95


def test_a_version_1_run_folder_gives_the_same_predictions(digits):
    found = ndf.predict(V1 / "run", "digits")
    assert found["accuracy"] == 438 / 450
    assert found["predictions"][0] == {
        "input": 0,
        "label": "2",
        "probability": pytest.approx(0.81975, abs=1e-4),
    }
    assert ndf.apply_policy(digits, f"randdrop:{V1 / 'run'}", epochs=1)["test_accuracy"] > 0.8


def with_header(path, header, claimed=None):
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", claimed or len(text)) + text)


@pytest.mark.parametrize("claimed", [None, 2**60])
def test_headers_that_claim_absurd_sizes_are_refused(claimed, tmp_path):
    header = {"weights": {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}}
    run = shutil.copytree(V1 / "run", tmp_path / "run")
    for path in (tmp_path / "policy", run / "model.safetensors"):
        with_header(path, header, claimed)
    assert "damaged" in refused("inspect", tmp_path / "policy") and "damaged" in refused(
        "predict", run, "digits"
    )


@pytest.mark.parametrize("change", [{"height": 10**6, "width": 10**6}, {"channels": -1}, {"kind": "pickle"}])
def test_a_run_folder_that_claims_absurd_inputs_is_refused(change, tmp_path):
    path = shutil.copytree(V1 / "run", tmp_path / "run") / "preprocessing.json"
    saved = json.loads(path.read_text())
    path.write_text(json.dumps(saved | {"encoder": saved["encoder"] | change}))
    assert "damaged" in refused("predict", tmp_path / "run", "digits")


@pytest.mark.parametrize("wrong_share", [0.0, 0.25])
@pytest.mark.parametrize(("policy", "reported"), released.CHOICES)
def test_a_version_1_policy_makes_the_same_choices(policy, reported, wrong_share):
    expected = OUTPUTS["choices"][f"{policy} {reported} {wrong_share}"]
    assert released.choices(policy, reported, wrong_share) == expected


@pytest.mark.parametrize("policy", OUTPUTS["times_trained"])
def test_a_version_1_policy_trains_on_the_same_examples(policy, tmp_path):
    assert released.times_trained(policy, tmp_path) == OUTPUTS["times_trained"][policy]


@pytest.mark.parametrize("run", released.PREDICTIONS)
def test_version_1_encoders_give_the_same_predictions(run):
    expected = [[label, pytest.approx(chance, abs=1e-4)] for label, chance in OUTPUTS["predictions"][run]]
    assert released.predictions(run) == expected
