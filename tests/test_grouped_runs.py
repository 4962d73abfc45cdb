import numpy as np
import pytest
import torch
from helpers import cli, write_split

from ndf.data.encoding.text import PAD, trimmed
from ndf.training.sources import TensorSource


@pytest.mark.parametrize(("flags", "grouped"), [((), True), (("--no-group-by-length",), False)])
@pytest.mark.parametrize(
    "command", [("apply-policy",), ("compare", "--seeds", 1, "--control-limit", 1, "--workers", 1)]
)
def test_every_run_of_a_command_is_grouped_by_length_unless_it_is_turned_off(
    command, flags, grouped, tmp_path, monkeypatch
):
    dice, padding = np.random.default_rng(0), {}
    (tmp_path / "data").mkdir()
    for split, size in (("train", 800), ("test", 10)):
        texts = [f"w{row} " * dice.integers(1, 40) for row in range(size)]
        write_split(tmp_path / "data", split, {"text": texts, "label": [0, 1] * (size // 2)})

    def forward(source, network, rows, augment=None):
        if torch.is_grad_enabled():
            share = (trimmed(source.data.batch(rows)) == PAD).float().mean()
            padding.setdefault(network, []).append(float(share))
        return plain(source, network, rows, augment)

    plain = TensorSource.forward
    monkeypatch.setattr(TensorSource, "forward", forward)
    monkeypatch.setattr("ndf.report.page.Page.plot", lambda *_: None)
    monkeypatch.setattr("ndf.comparison.training_runner.MAX_TUNING_REPEATS", 1)
    options = ("--learner", "lstm", "--policy", "general", "--epochs", 0.5, "--batch-size", 20)
    assert cli(*command, tmp_path / "data", *options, *flags, "--out", tmp_path / "out").exit_code == 0
    assert len(padding) > 1 and all((np.mean(shares) < 0.3) == grouped for shares in padding.values())
