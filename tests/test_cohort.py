from dataclasses import replace

import pytest
import torch
from helpers import METHODS

import ndf
from ndf.search.arena import Arena
from ndf.search.episodes import Rules, Trial
from ndf.training.cohort import Cohort
from ndf.training.loop import Training
from ndf.training.setup import make_setup
from ndf.training.workers import Workers

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("learner", ["mlp-small", "convnet-small", "bag", "table-small"])
def test_a_cohort_ends_where_its_members_would_alone(
    learner, device, image_folder, text_folder, table_file, monkeypatch
):
    monkeypatch.setattr("ndf.training.loop.bfloat16_pays", lambda *_: False)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    data = ndf.load_data({"bag": text_folder, "table-small": table_file}.get(learner, image_folder))
    setup = make_setup(data, learner=learner, epochs=2.5, lr=0.01, device=device)

    def members():
        names = ("uniform", "remembered", "fresh", "order")
        return [
            Training(setup, data.train.sample(48, seed), METHODS[name], seed=seed)
            for seed, name in enumerate(names)
        ]

    alone, together = members(), members()
    Cohort(together).run_to(together[0].steps)
    for reference, member in zip(alone, together, strict=True):
        reference.run_to(reference.steps)
        torch.testing.assert_close(
            member.model.state_dict(), reference.model.state_dict(), atol=2e-4, rtol=1e-3
        )
        assert member.scored == reference.scored and member.loss_sum == pytest.approx(
            reference.loss_sum, rel=1e-3
        )


def test_a_member_that_diverges_harms_no_other(digits):
    members = [
        Training(make_setup(digits, epochs=2, device="cpu"), digits.train, METHODS["order"], seed=n)
        for n in range(2)
    ]
    members[0].model[2].weight.data.fill_(torch.nan)
    (cohort := Cohort(members)).run_to(members[0].steps)
    assert cohort.diverged == [True, False] and members[1].accuracy(digits.load_test()) > 0.85


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("learner", ["convnet-small", "lstm"])
def test_episodes_score_alike_together_and_alone(learner, device, image_folder, text_folder):
    data = ndf.load_data(text_folder if learner == "lstm" else image_folder)
    rules = Rules(
        setup=make_setup(data, learner=learner, epochs=4, lr=0.03, device=device),
        reward="gain",
        checks=2,
        discount=1,
    )
    arena, trials = (
        Arena(Workers(1, data.train), rules),
        [Trial(METHODS["order"].policy, seed) for seed in range(3)],
    )
    together, alone = (
        [episode.value for episode in each.play(trials)] for each in (replace(arena, together=2), arena)
    )
    assert together == pytest.approx(alone, abs=0.05) and min(alone) > 0.7


@pytest.mark.parametrize("device", DEVICES)
def test_a_compiled_run_matches_an_eager_one(table_file, device, monkeypatch):
    if device == "cpu":  # the default backend spends most of a minute in the C++ compiler
        real = torch.compile
        monkeypatch.setattr(torch, "compile", lambda model, **_: real(model, backend="aot_eager"))
    results = [
        ndf.apply_policy(table_file, "general", epochs=2, device=device, compile=flag)
        for flag in (False, True)
    ]
    assert results[0]["test_accuracy"] == results[1]["test_accuracy"] > 0.9
