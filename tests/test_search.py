import math
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from helpers import by_difficulty, drop_easy, write_split
from torch import nn

import ndf
from ndf.data.dataset import Data, Split
from ndf.data.encoding.images import ImageEncoder
from ndf.data.labels import with_noise
from ndf.learners.learner import Pixels
from ndf.search import reinforce, rewards
from ndf.search.algorithms import ALGORITHMS, Algorithm
from ndf.search.arena import Arena
from ndf.search.episodes import Episode, Rules, Trial
from ndf.search.trial import try_candidates
from ndf.selection import features
from ndf.selectors.methods import Method, find_method
from ndf.selection.observer import Decisions
from ndf.policy.policy import Policy
from ndf.training.loop import Training
from ndf.training.setup import make_setup
from ndf.training.workers import Workers

QUICK = {"episodes": 8, "subset": 200, "epochs": 3, "workers": 1, "device": "cpu"}


def decisions(step, values, keep):
    return Decisions(step, torch.arange(len(keep)), values, keep, torch.zeros(len(keep)))


def blank(signal="fresh", mode="filter"):
    return Policy.blank(signal, features.PORTABLE, 0, mode=mode)


def test_returns_match_a_worked_example():
    assert rewards.discounted_returns([1, 2, 4], 0.5) == [1 + 0.5 * 2 + 0.25 * 4, 2 + 0.5 * 4, 4]


def test_rewards_match_worked_examples():
    accuracies = [0.2, 0.6, 0.8, 0.7]
    assert rewards.accuracy(accuracies, 1) == accuracies
    assert rewards.gain(accuracies, 1) == pytest.approx([0.2, 0.4, 0.2, -0.1])
    assert rewards.speed(accuracies, 0.7) == pytest.approx([0, 0, -math.log(2.5 / 4), 0])
    assert rewards.speed(accuracies, 0.9) == [0, 0, 0, 0]


def test_reinforce_gradient_matches_a_worked_example():
    # For a logistic policy, ∂ log P(a | s) = (a − p) · (s, 1). Here p = 1/2.
    policy = Policy.blank("fresh", ("loss",), 2)
    early = decisions(0, torch.tensor([[1.0], [3.0]]), torch.tensor([True, False]))
    late = decisions(1, torch.tensor([[2.0]]), torch.tensor([True]))
    sums = reinforce.score_sums(policy, [[early], [late], []])
    assert sums.tolist() == [[-1, 0], [1, 0.5], [0, 0]]
    update = reinforce.gradient(torch.tensor([3.0, 2, 1]), torch.tensor([1.0, 1, 1]), sums)
    assert update.tolist() == [2 * -1 + 1 * 1, 0.5]


def test_reinforce_gradient_matches_autograd_through_an_independent_network():
    random = torch.Generator().manual_seed(0)
    policy = reinforce.initial_policy("fresh", 10, seed=0)
    width = features.width(features.PAPER, 10)
    network = nn.Sequential(nn.Linear(width, 12), nn.Tanh(), nn.Linear(12, 1))
    nn.utils.vector_to_parameters(policy.weights.clone(), network.parameters())
    states, actions = torch.rand(3, 20, width, generator=random), torch.rand(3, 20, generator=random) < 0.7
    returns, baseline = torch.tensor([2.0, 1.5, 0.3]), torch.tensor([1.0, 1.7, 0.2])

    chance = torch.distributions.Bernoulli(logits=network(states)[..., 0])
    objective = ((returns - baseline) * chance.log_prob(actions.float()).sum(1)).sum()
    expected = nn.utils.parameters_to_vector(torch.autograd.grad(objective, list(network.parameters())))
    sums = reinforce.score_sums(policy, [[decisions(t, states[t], actions[t])] for t in range(3)])
    torch.testing.assert_close(reinforce.gradient(returns, baseline, sums), expected)
    assert policy.chances(policy.scores(states[0])).mean() == pytest.approx(0.88, abs=0.03)


def planted_task():
    """A learner that starts out right, and that each wrongly labelled example knocks off course."""
    truth = torch.arange(400) % 4
    inputs = (
        torch.eye(4)[truth] * 100 + torch.rand(400, 4, generator=torch.Generator().manual_seed(0)) * 100
    ).byte()
    train = Split(inputs.view(-1, 2, 2, 1), with_noise(truth, 0.25, 4))
    data = Data(
        name="planted", train=train, load_test=None, encoder=ImageEncoder(2, 2, 1), classes=tuple("abcd")
    )

    def network(task):
        layer = nn.Linear(4, 4, bias=False)
        layer.weight.data = 1.5 * torch.eye(4)
        return nn.Sequential(Pixels(task.sample), nn.Flatten(), layer)

    setup = make_setup(data, learner="mlp", recipe="paper", lr=1.5, batch_size=4, epochs=0.1, device="cpu")
    return train, train.labels != truth, replace(setup, learner=replace(setup.learner, network=network))


@pytest.mark.parametrize(
    ("algorithm", "mode", "episodes"),
    [
        ("es", "filter", 640),
        ("reinforce", "filter", 640),
        ("actor-critic", "filter", 120),
        ("ppo", "filter", 120),
        ("q-learning", "filter", 120),
        ("es", "order", 320),
        ("actor-critic", "order", 280),
        ("ppo", "order", 280),
    ],
)
def test_each_algorithm_learns_to_drop_planted_bad_examples(algorithm, mode, episodes):
    train, wrong, setup = planted_task()
    rules = Rules(setup=setup, reward="accuracy", checks=5, discount=0.5)
    arena = Arena(Workers(1, train), rules, lambda: None)
    policy = ALGORITHMS[algorithm].search(arena, blank(mode=mode), episodes, 0)[0]

    frozen, counts = setup.changed(lr=1e-9), 0
    for seed in range(30):  # runs as short as the episodes, which never taught it about age or visits
        training = Training(frozen, train, Method("learned", policy), seed=seed, dev=train, keep_ledger=True)
        training.run_to(training.steps)
        training.selector.ledger.summary(train.labels, 4, 1)
        counts += training.selector.ledger.by_example
    dropped, kept = counts.T
    rate = [float(kept[rows].sum() / (kept + dropped)[rows].sum()) for rows in (wrong, ~wrong)]
    assert rate[0] < (0.4 if mode == "filter" else 0.55) * rate[1], rate  # in an ordering, waiting pays


def test_stage_one_on_wrong_labels_gives_a_policy_that_beats_uniform(tmp_path):
    noisy = ndf.load_data("digits", label_noise=0.3)
    policy = ndf.train_policy(noisy, out=tmp_path / "p", episodes=64, workers=1, device="cpu")
    assert "Most dropped" in (tmp_path / "p.html").read_text()
    assert policy.about["trial"]["beats_uniform"]
    ours, uniform = (
        sum(ndf.apply_policy(noisy, method, seed=seed, device="cpu")["test_accuracy"] for seed in range(3))
        / 3
        for method in (policy, "uniform")
    )
    assert ours > uniform + 0.005


@pytest.mark.parametrize(
    ("start", "proven", "candidate", "saved"),
    [
        (0.001, True, 0.002, "the start"),
        (-0.001, True, 0.001, "the start"),
        (0.001, False, 0.002, "keep-everything"),
        (0.1, False, 0.1, "the start"),
        (0.0, True, 0.1, "the search's"),
        (-0.1, True, -0.05, "keep-everything"),
        (-0.1, True, 0.05, "the search's"),
    ],
)
def test_a_starting_policy_stands_until_it_is_clearly_beaten(digits, start, proven, candidate, saved):
    policies = {blank(): start, blank("remembered"): candidate}

    def play(trials):
        noise = [0.01 * (-1) ** (n + n // 6) for n in range(len(trials))]
        values = [
            0.5 + (policies[t.policy] + luck if t.policy else 0)
            for t, luck in zip(trials, noise, strict=True)
        ]
        return [Episode([value], [value], []) for value in values]

    rules = Rules(setup=make_setup(digits), reward="gain", checks=1, discount=1)
    first, second = policies
    winner, trial = try_candidates(SimpleNamespace(play=play, rules=rules), [second], 6, 0, first, proven)
    assert trial["saved"] == saved and winner is {"the start": first, "the search's": second}.get(saved)


def test_a_search_starts_from_general_unless_told_otherwise(digits, monkeypatch):
    starts, general = [], find_method("general").policy
    monkeypatch.setitem(ALGORITHMS, "es", Algorithm(lambda arena, start, *_: starts.append(start) or [start]))
    for options in ({}, {"mode": "order"}, {"signal": "fresh"}, {"start": "blank"}, {"start": drop_easy()}):
        saved = ndf.train_policy(digits, **QUICK, **options)
        assert (saved.mode, saved.signal) == (
            options.get("mode", "filter"),
            options.get("signal", "remembered"),
        )
    width = len(general.weights) - 1
    values = torch.rand(5, width + 3)
    for start in starts[:3]:
        torch.testing.assert_close(
            start.scores(values[:, : start.layers[0][0]]), general.scores(values[:, :width])
        )
    assert not starts[3].weights.any() and starts[4].fingerprint() == drop_easy().fingerprint()
    with pytest.raises(ndf.NdfError, match="does not fit"):
        ndf.train_policy(digits, start="general", algorithm="reinforce")


def test_a_harmful_candidate_is_never_saved(monkeypatch, tmp_path):
    keeps_the_wrong_labels = by_difficulty(9, 9, -9, -9, -9, -9, -9, signal="fresh")
    monkeypatch.setitem(ALGORITHMS, "es", Algorithm(lambda *_: [keeps_the_wrong_labels], "gain"))
    noisy = ndf.load_data("digits", label_noise=0.3)
    ndf.train_policy(noisy, out=tmp_path / "p", signal="fresh", start="blank", **{**QUICK, "subset": 800})
    saved = ndf.load_policy(tmp_path / "p")
    assert saved.keeps_everything and "keeps everything" in saved.about["finding"]
    assert saved.about["trial"]["dev_accuracy"] < saved.about["trial"]["uniform_dev_accuracy"]
    assert ndf.apply_policy(noisy, saved, epochs=1)["examples_scored"] == 0


@pytest.mark.parametrize(("algorithm", "signal"), [("es", "remembered"), ("reinforce", "fresh")])
def test_the_result_depends_on_the_seed_and_not_on_the_cores(digits, algorithm, signal):
    def outcome(**options):
        policy = ndf.train_policy(
            digits, algorithm=algorithm, signal=signal, **{**QUICK, "episodes": 20, **options}
        )
        return policy.fingerprint(), policy.about["returns"], policy.about["trial"]["dev_accuracy"]

    assert outcome() == outcome(workers=2) != outcome(seed=1)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    ("mode", "signal", "reward"),
    [
        ("filter", "remembered", "gain"),
        ("filter", "remembered", "speed"),
        ("filter", "fresh", "accuracy"),
        ("filter", "fresh", "balanced"),
        ("order", "remembered", "accuracy"),
        ("order", "fresh", "speed"),
        ("reorder", "remembered", "gain"),
    ],
)
def test_every_combination_moves_the_policy(monkeypatch, text_folder, algorithm, mode, signal, reward):
    seen = []
    real = ALGORITHMS[algorithm]
    if algorithm == "q-learning" and mode != "filter":
        with pytest.raises(ndf.NdfError, match="candidates compete"):
            ndf.train_policy(text_folder, algorithm=algorithm, mode=mode)
        return
    monkeypatch.setitem(
        ALGORITHMS, algorithm, replace(real, search=lambda *a: seen.extend(real.search(*a)) or seen)
    )
    noisy = ndf.load_data(text_folder, label_noise=0.2)
    policy = ndf.train_policy(
        noisy,
        start="blank",
        algorithm=algorithm,
        mode=mode,
        signal=signal,
        reward=reward,
        learner="bag",
        **QUICK,
    )
    start = reinforce.initial_policy(signal, 2, 0, mode).weights if algorithm == "reinforce" else 0
    assert len(policy.about["returns"]) == 8 and policy.mode == mode
    assert seen[0].weights.isfinite().all() and (seen[0].weights != start).any()


def test_stage_one_never_reads_the_test_split(image_folder, tmp_path):
    folder = shutil.copytree(image_folder, tmp_path / "data")
    (folder / "test-00000-of-00001.parquet").write_bytes(b"unreadable")
    assert ndf.train_policy(folder, **{**QUICK, "epochs": 1}).about["episodes"] == 8
    with pytest.raises(ndf.NdfError, match=r"cannot read .*test-00000"):
        ndf.apply_policy(folder, "uniform")


def test_a_diverging_episode_costs_only_itself(digits):
    setup = make_setup(digits, epochs=1, device="cpu")
    arena = Arena(
        Workers(1, digits.train), Rules(setup=setup, reward="gain", checks=2, discount=1), lambda: None
    )
    sound = arena.rules
    arena.rules = replace(sound, setup=setup.changed(lr=1e9))
    for algorithm in ALGORITHMS.values():
        assert algorithm.search(arena, blank(), 4, 0)[0].weights.isfinite().all()
    assert all(episode.diverged and episode.value == 0 for episode in arena.played)
    arena.rules = sound
    assert arena.play([Trial(drop_easy(), 0)])[0].value > 0.7


def test_a_learner_that_always_diverges_saves_nothing(digits, tmp_path):
    with pytest.raises(ndf.Diverged, match="every episode"):
        ndf.train_policy(digits, out=tmp_path / "p", lr=1e9, **QUICK)
    assert not list(tmp_path.iterdir())


def test_too_little_data_is_refused(tmp_path):
    write_split(tmp_path, "train", {"text": ["a", "b"] * 4, "label": [0, 1] * 4})
    with pytest.raises(ndf.NdfError, match="at least 32"):
        ndf.train_policy(tmp_path)
