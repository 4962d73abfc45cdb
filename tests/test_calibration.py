import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import ndf
from ndf.data.encoding.text import FIRST_WORD
from ndf.learners import LEARNERS
from ndf.selectors.methods import UNIFORM
from ndf.training import runs
from ndf.training.calibration import fit_temperature
from ndf.training.preparation import prepare
from ndf.training.setup import RunConfig, make_setup


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr("ndf.report.page.Page.plot", lambda *_: None)


def overlapping(path, size, seed=0):
    """Two classes that one column tells apart 69% of the time at best, with a log-loss of 0.58."""
    dice = np.random.default_rng(seed)
    labels, columns = np.arange(size) % 2, dice.normal(size=(size, 10))
    columns[:, 0] += labels
    np.savez(path, x=columns, label=labels)
    return path


@pytest.mark.parametrize("temperature", [0.4, 3.0])
def test_a_known_temperature_is_found(temperature):
    dice = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(5000, 4, generator=dice)
    labels = torch.multinomial(logits.softmax(1), 1, generator=dice)[:, 0]
    assert fit_temperature(logits * temperature, labels) == pytest.approx(temperature, rel=0.05)


def test_a_few_right_answers_do_not_ask_for_certainty():
    logits = torch.tensor([[1.0, 0.0]] * 10)
    assert (logits / fit_temperature(logits, torch.zeros(10).long())).softmax(1).max() < 0.97


@pytest.mark.parametrize("policy", ["uniform", "general"])
def test_a_model_that_memorised_still_gives_honest_probabilities(policy, tmp_path):
    test = overlapping(tmp_path / "test.npz", 2000, seed=1)
    data = ndf.load_data(overlapping(tmp_path / "train.npz", 600), test=test)
    result = ndf.apply_policy(data, policy, tmp_path / "run", learner="table", epochs=25, batch_size=100)
    assert result["temperature"] > 2 and result["test_log_loss"] < math.log(2)
    chances = [row["probability"] for row in ndf.predict(tmp_path / "run", test)["predictions"]]
    assert np.mean(chances) == pytest.approx(result["test_accuracy"], abs=0.06)

    path = tmp_path / "run" / "preprocessing.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"temperature": -1}))
    with pytest.raises(ndf.NdfError, match="damaged"):
        ndf.predict(tmp_path / "run", test)


@pytest.mark.parametrize("size", [300, 3000])
def test_the_test_set_has_no_say_in_the_temperature(size, tmp_path):
    train = overlapping(tmp_path / "train.npz", size)
    first, second = (
        ndf.apply_policy(
            ndf.load_data(train, test=overlapping(tmp_path / f"{seed}.npz", 50, seed)),
            learner="table",
            epochs=1,
        )["temperature"]
        for seed in (1, 2)
    )
    assert first == second != 1


@pytest.mark.parametrize(("size", "held"), [(300, 0), (3000, 60)])
def test_only_a_long_run_gives_up_rows_and_they_are_still_judged(size, held, tmp_path):
    data = ndf.load_data(overlapping(tmp_path / "a.npz", size), test=overlapping(tmp_path / "b.npz", 50, 1))
    setup = make_setup(data, RunConfig(learner="table", epochs=2, batch_size=20, device="cpu"))
    run = runs.Run.calibrated(setup, data, UNIFORM, 0, find_suspects=True)
    assert list(run.curve(data.load_test()))[-1]["examples_trained"] == 2 * size
    suspects = run.suspects(size)
    assert (suspects.times == 0).sum() == held and not suspects.scores.isnan().any()


def test_the_default_budget_is_long_only_where_held_out_rows_gain_from_it(tmp_path, monkeypatch):
    monkeypatch.setattr("ndf.data.dataset.MOST_FOLDS", 1)
    monkeypatch.setitem(LEARNERS, "table-bins", replace(LEARNERS["table-bins"], budgets=(2, 5, 12)))
    points = np.random.default_rng(0).uniform(0, 3, (700, 2))
    np.savez(tmp_path / "board.npz", x=points, label=points.astype(int).sum(1) % 2)
    noisy, intricate = (
        prepare(ndf.load_data(path), RunConfig(device="cpu"))[1].recipe.epochs
        for path in (overlapping(tmp_path / "noise.npz", 700), tmp_path / "board.npz")
    )
    assert noisy <= 5 and intricate == 12


def test_a_word_seen_once_gets_a_much_smaller_vote_than_a_common_one(tmp_path):
    rows = [f"{('awful', 'great')[row % 2]} word{row},{row % 2}" for row in range(2000)]
    (tmp_path / "texts.csv").write_text("\n".join(["text,label", *rows]))
    data = ndf.load_data(tmp_path / "texts.csv")
    run = runs.Run(make_setup(data, RunConfig(epochs=1, device="cpu")), data.train, UNIFORM, 0)
    run.training.run_to(run.training.steps)
    votes = run.training.model.votes.detach()[FIRST_WORD:, 0].abs()
    assert votes[2:].max() < 0.2 * votes[:2].min()
