import math
import shutil
from dataclasses import replace
from unittest import mock

import pytest
import torch
from helpers import drop_easy, favour_hard, write_split
from released import V1
from torch import nn

import ndf
from ndf.checkpoints import Checkpoint
from ndf.data.dataset import Split
from ndf.data.labels import with_noise
from ndf.learners.learner import Proxy, Recipe
from ndf.policy import features
from ndf.policy.network import NetworkPolicy
from ndf.progress import SILENT
from ndf.ranks import ALONE
from ndf.search import learning, rewards, trial
from ndf.search.algorithms import ALGORITHMS, reinforce
from ndf.search.ascent import Plan, ascend
from ndf.search.batched import run_batched
from ndf.search.episodes import Group, ProxyEpisodes, RealEpisodes, Recorded, Rules
from ndf.search.jobs import Jobs
from ndf.search.population import Population, ProxyTask
from ndf.selectors.learned import Decisions
from ndf.selectors.methods import find_method
from ndf.training.setup import RunConfig, make_setup
from ndf.training.sources import TensorSource
from ndf.training.workers import Workers

QUICK = {"episodes": 8, "subset": 200, "epochs": 3, "workers": 1, "device": "cpu"}


def blank(mode="filter", signal="remembered"):
    return replace(NetworkPolicy.blank(features.MARGINS, 16, 4, mode=mode, signal=signal), weighted=False)


def searched(episodes, algorithm, start, plan):
    """Return the weights after a search's last update, and each episode's return."""
    jobs = Jobs(Workers(1, {"search": episodes}), ALONE, Checkpoint(None, {}, ""), None, SILENT)
    candidates, returns = ascend(jobs, ALGORITHMS[algorithm], episodes.rules, start, plan, warm=False)
    return candidates[0], returns


@pytest.fixture
def searches(monkeypatch):
    """The first and the last policy of each search that `train_policy` makes."""

    def noted(jobs, algorithm, rules, start, *rest):
        candidates, returns = ascend(jobs, algorithm, rules, start, *rest)
        made.append((start, candidates[0]))
        return candidates, returns

    made = []
    monkeypatch.setattr(learning, "ascend", noted)
    return made


def test_returns_match_a_worked_example():
    assert rewards.discounted_returns([1, 2, 4], 0.5) == [1 + 0.5 * 2 + 0.25 * 4, 2 + 0.5 * 4, 4]


def test_rewards_match_worked_examples():
    accuracies = [0.2, 0.6, 0.8, 0.7]
    assert rewards.accuracy(accuracies, 1) == accuracies
    assert rewards.gain(accuracies, 1) == pytest.approx([0.2, 0.4, 0.2, -0.1])
    assert rewards.speed(accuracies, 0.7) == pytest.approx([0, 0, -math.log(2.5 / 4), 0])
    assert rewards.speed(accuracies, 0.9) == [0, 0, 0, 0]


def test_reinforce_gradient_matches_autograd_through_an_independent_network():
    random = torch.Generator().manual_seed(0)
    policy = reinforce.initial_policy("filter", "fresh", 10, seed=0)
    width, (_, own, bias, last) = policy.example_width, policy.matrices()
    network = nn.Sequential(nn.Linear(width, 12), nn.Hardtanh(), nn.Linear(12, 1))
    nn.utils.vector_to_parameters(torch.cat([own.flatten(), bias[:, 0], last[:13, 0]]), network.parameters())
    # There are 3 checks, 2 runs and 20 decisions between checks.
    states, actions = (
        torch.rand(3, 2, 20, width, generator=random),
        torch.rand(3, 2, 20, generator=random) < 0.7,
    )
    returns = torch.tensor([[2.0, 1.5, 0.3], [1.0, 1.7, 0.2]])

    chance = torch.distributions.Bernoulli(logits=network(states)[..., 0])
    rewards = -returns.diff()
    earlier = torch.stack(
        [torch.zeros(2), 0.9 * rewards[:, 0], 0.81 * rewards[:, 0] + 0.9 * rewards[:, 1]], 1
    )
    advantages = returns + earlier - (returns + earlier).mean(0)
    objective = (advantages.T * chance.log_prob(actions.float()).sum(2)).sum() / advantages.std(correction=0)
    expected = nn.utils.parameters_to_vector(torch.autograd.grad(objective, list(network.parameters())))
    inputs = nn.functional.pad(states, (0, 1), value=1.0).mT
    draws = [
        Recorded(
            slice(None), t, Decisions(t, inputs[t], torch.ones(2, 1), actions[t], torch.ones(2, 20).bool())
        )
        for t in range(3)
    ]
    found = reinforce.direction(lambda *_, **__: Group(returns, returns, draws), policy, 2, random)
    torch.testing.assert_close(found, nn.functional.pad(expected, (0, 13)), atol=1e-4, rtol=1e-4)
    assert chance.probs.mean().item() == pytest.approx(0.88, abs=0.03)


TRUTH = torch.arange(512) % 4
POINTS = 2 * torch.eye(4)[TRUTH] + 0.3 * torch.randn(512, 4, generator=torch.Generator().manual_seed(0))
# The rate is high and never falls, so each wrongly labelled example knocks the learner off course.
PLANTED = ProxyEpisodes(
    rules=Rules(reward="accuracy", checks=4, discount=0.5),
    features=Split(POINTS, with_noise(TRUTH, 0.3, 4)),
    classes=4,
    proxy=Proxy(recipe=Recipe(optimizer="sgd", lr=0.5, batch_size=4, epochs=0.125), hidden=4),
    size=128,
)


class Shuffled(ProxyEpisodes):
    """Each episode is given the rewards of another in its group."""

    def _accuracies(self, policy, runs, seed, *rest):
        order = torch.randperm(runs, generator=torch.Generator().manual_seed(seed))
        return super()._accuracies(policy, runs, seed, *rest)[order]


@pytest.fixture
def learners_start_out_right(monkeypatch):
    def started(population, *arguments):
        start(population, *arguments)
        population.layers[0][:], population.layers[1][:] = torch.eye(4, 5), torch.eye(4)

    start = Population.__init__
    monkeypatch.setattr(Population, "__init__", started)


def wrong_label_rate(policy):
    """How often a wrong label is trained on, beside a right one, by learners that stay right."""

    def noted(population, step, batch):
        trained.append(batch.indices)
        return population.score(batch.indices).logits

    proxy = replace(PLANTED.proxy, recipe=replace(PLANTED.proxy.recipe, epochs=1 / 32))
    task, trained = ProxyTask(train=PLANTED.features, dev=PLANTED.features, classes=4, proxy=proxy), []
    with mock.patch.object(Population, "train_step", noted):
        for seed in range(16):
            list(run_batched(task, policy, 8, seed, weighted=False))
    times, wrong = torch.cat(trained).flatten().bincount(minlength=512).float(), task.train.labels != TRUTH
    return float(times[wrong].mean() / times[~wrong].mean())


def learned_rate(episodes, algorithm, mode, seed):
    own = ALGORITHMS[algorithm].blank
    start = own(mode, "fresh", 4, seed) if own else blank(mode, "fresh")
    return wrong_label_rate(searched(episodes, algorithm, start, Plan(1024, 32, 2, 1, seed))[0])


@pytest.mark.parametrize(
    ("algorithm", "mode"),
    [
        *((name, "filter") for name in ALGORITHMS),
        *((name, "order") for name in ("es", "actor-critic", "ppo")),
    ],
)
def test_each_algorithm_learns_to_drop_planted_wrong_labels_but_not_from_shuffled_rewards(
    learners_start_out_right, algorithm, mode
):
    def learns(episodes):
        """A random walk may go the right way once, so every seed must."""
        return all(learned_rate(episodes, algorithm, mode, seed) < 0.4 for seed in range(2))

    assert learns(PLANTED) and not learns(Shuffled(**vars(PLANTED)))


def test_stage_one_on_wrong_labels_gives_a_policy_that_beats_uniform(tmp_path):
    noisy = ndf.load_data("digits", label_noise=0.3)
    long = {"epochs": 24, "device": "cpu"}  # Uniform then has the time to memorise the wrong labels.
    policy = ndf.train_policy(noisy, out=tmp_path / "p", episodes=384, start="blank", workers=1, **long)
    assert "Most dropped" in (tmp_path / "p.html").read_text()
    assert policy.about["trial"]["beats_uniform"]
    ours, uniform = (
        sum(ndf.apply_policy(noisy, method, seed=seed, **long)["test_accuracy"] for seed in range(3)) / 3
        for method in (policy, "uniform")
    )
    assert ours > uniform + 0.02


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
def test_a_starting_policy_stands_until_it_is_clearly_beaten(start, proven, candidate, saved):
    def arm(gain, luck):
        return [[(0, 0.0, 0.5 + gain + luck * (-1) ** pair)] for pair in range(6)]

    arms, rules = (
        [arm(0, 0), arm(candidate, -0.01), arm(start, 0.01)],
        Rules(reward="gain", checks=1, discount=1),
    )
    winner, figures = trial.judge(arms, rules, has_start=True, proven=proven)
    assert figures["saved"] == saved == ["keep-everything", "the search's", "the start"][winner]


@pytest.mark.parametrize("options", [{}, {"mode": "filter"}, {"signal": "fresh"}])
def test_a_search_must_beat_general_by_default(digits, searches, options):
    saved = ndf.train_policy(digits, **QUICK, **options)
    assert (saved.mode, saved.signal) == (options.get("mode", "order"), options.get("signal", "remembered"))
    assert saved.about["start_fingerprint"] == find_method("general").identity()
    assert searches[0][0].weights.equal(find_method("general").policy.weights)


def test_a_search_starts_where_it_is_told_to(digits, searches):
    for start in ("blank", favour_hard()):
        ndf.train_policy(digits, start=start, **QUICK)
    assert (
        not searches[0][0].matrices()[-1].any()
        and searches[1][0].fingerprint() == favour_hard().fingerprint()
    )
    with pytest.raises(ndf.NdfError, match="does not fit"):
        ndf.train_policy(digits, start="general", algorithm="reinforce")


def test_a_format_1_start_is_only_the_incumbent_of_the_final_trial(digits, searches, monkeypatch):
    arms, play_trial, start = [], trial.play_trial, ndf.load_policy(V1 / "order.safetensors")
    monkeypatch.setattr(
        trial, "play_trial", lambda *given, **more: arms.extend(given[2]) or play_trial(*given, **more)
    )
    ndf.train_policy(digits, start=start, **QUICK)
    assert [policy and policy.version for policy in arms] == [None, 2, 2, 1]
    assert arms[-1].fingerprint() == start.fingerprint() and searches[0][0].version == 2


def test_a_harmful_candidate_is_never_saved(monkeypatch, tmp_path):
    keeps_the_wrong_labels = drop_easy("fresh")
    monkeypatch.setattr(learning, "ascend", lambda *_: ([keeps_the_wrong_labels], [0.0]))
    monkeypatch.setattr("ndf.report.page.Page.plot", lambda *_: None)
    noisy = ndf.load_data("digits", label_noise=0.3)
    ndf.train_policy(noisy, out=tmp_path / "p", signal="fresh", start="blank", **{**QUICK, "subset": 800})
    saved = ndf.load_policy(tmp_path / "p")
    assert saved.keeps_everything and "keeps everything" in saved.about["finding"]
    assert saved.about["trial"]["dev_accuracy"] < saved.about["trial"]["uniform_dev_accuracy"]
    assert ndf.apply_policy(noisy, saved, epochs=1)["examples_scored"] == 0


@pytest.mark.parametrize(("algorithm", "signal"), [("es", "remembered"), ("reinforce", "fresh")])
def test_the_result_depends_on_the_seed_and_not_on_the_workers(digits, searches, algorithm, signal):
    def outcome(**options):
        policy = ndf.train_policy(
            digits, algorithm=algorithm, signal=signal, **{**QUICK, "episodes": 24, "together": 4, **options}
        )
        return (
            searches[-1][1].fingerprint(),
            policy.fingerprint(),
            policy.about["returns"],
            policy.about["trial"]["dev_accuracy"],
        )

    assert outcome() == outcome(workers=2) != outcome(seed=1)


COMBINATIONS = [
    ("filter", "remembered", "gain", False),
    ("filter", "remembered", "speed", True),
    ("filter", "fresh", "accuracy", False),
    ("filter", "fresh", "balanced", True),
    ("order", "remembered", "accuracy", False),
    ("order", "fresh", "speed", True),
    ("reorder", "remembered", "gain", True),
]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(("mode", "signal", "reward", "proxy"), COMBINATIONS)
def test_every_combination_moves_the_policy(
    searches, noisy_texts, monkeypatch, algorithm, mode, signal, reward, proxy
):
    options = QUICK | {
        "algorithm": algorithm,
        "mode": mode,
        "signal": signal,
        "reward": reward,
        "proxy": proxy,
    }
    if algorithm == "q-learning" and mode != "filter":
        with pytest.raises(ndf.NdfError, match="candidates compete"):
            ndf.train_policy(noisy_texts, **options)
        return
    # The final trial would take most of the time, and other tests cover it.
    monkeypatch.setattr(
        trial, "play_trial", lambda jobs, rules, policies, *_, **__: [[[(0, 0.0, 0.5)]] * 2] * len(policies)
    )
    policy = ndf.train_policy(noisy_texts, start="blank", learner="bag", **options)
    ((first, last),) = searches
    assert len(policy.about["returns"]) == 8 and policy.mode == last.mode == mode
    assert last.weights.isfinite().all() and (last.weights != first.weights).any()


@pytest.fixture(scope="module")
def noisy_texts(text_folder):
    return ndf.load_data(text_folder, label_noise=0.2)


def test_stage_one_never_reads_the_test_split(image_folder, tmp_path):
    folder = shutil.copytree(image_folder, tmp_path / "data")
    (folder / "test-00000-of-00001.parquet").write_bytes(b"unreadable")
    assert ndf.train_policy(folder, **{**QUICK, "epochs": 1}).about["episodes"] == 8
    with pytest.raises(ndf.NdfError, match=r"cannot read .*test-00000"):
        ndf.apply_policy(folder, "uniform")


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("proxy", [True, False])
def test_a_diverging_episode_costs_only_itself(digits, algorithm, proxy):
    if proxy:
        episodes = replace(
            PLANTED, proxy=replace(PLANTED.proxy, recipe=replace(PLANTED.proxy.recipe, lr=1e30))
        )
    else:
        setup = make_setup(digits, RunConfig(epochs=1, lr=1e9, device="cpu"))
        episodes = RealEpisodes(rules=PLANTED.rules, setup=setup, subset=TensorSource(digits.train))
    policy, returns = searched(episodes, algorithm, blank(), Plan(4, 2, 1, 1, 0))
    assert (
        torch.equal(policy.weights, blank().weights) and len(returns) == 4 and all(map(math.isnan, returns))
    )


def test_a_learner_that_always_diverges_saves_nothing(digits, tmp_path):
    with pytest.raises(ndf.Diverged, match="every episode"):
        ndf.train_policy(digits, out=tmp_path / "p", lr=1e9, **QUICK)
    assert not list(tmp_path.iterdir())


def test_too_little_data_is_refused(tmp_path):
    write_split(tmp_path, "train", {"text": ["a", "b"] * 4, "label": [0, 1] * 4})
    with pytest.raises(ndf.NdfError, match="at least 32"):
        ndf.train_policy(tmp_path)
