import json
import math

import numpy as np
import pytest
import torch
from helpers import Scripted, by_difficulty, cli, favour_hard
from torch.utils.data import TensorDataset

import ndf
from ndf.selection import features
from ndf.selection.climate import Climate
from ndf.selection.memory import Memory, lead
from ndf.selectors.methods import Method, find_method, shipped
from ndf.policy.policy import Policy
from ndf.selectors.protocol import Context, with_rivals
from ndf.training.loop import Training
from ndf.training.setup import make_setup

SIZE = 1000
EVEN = torch.tensor([SIZE, SIZE, SIZE])


def context(size=SIZE, steps=1000):
    return Context(labels=torch.zeros(size).long(), classes=3, batch_size=2, steps=steps, seed=0, score=None)


def test_a_lead_is_the_label_less_its_best_rival_averaged_over_visits():
    memory = Memory(context(3), with_leads=True)
    memory.observe(0, torch.tensor([0, 1]), torch.tensor([[3.0, 1, 2], [0, 4, -9]]))
    memory.settle()
    memory.observe(1, torch.tensor([1, 0]), torch.tensor([[2.0, 0, 0], [999, 0, 0]]))
    memory.settle()
    torch.testing.assert_close(memory.lead, torch.tensor([10.5, -1, math.nan]), equal_nan=True)


def test_losses_alone_are_read_as_those_of_two_classes():
    logits = torch.randn(50, 2, generator=torch.Generator().manual_seed(0))
    loss, rival = with_rivals(logits, torch.zeros(50).long())
    torch.testing.assert_close(with_rivals(loss, None)[1], rival)


@pytest.mark.parametrize("seen_again", [1.0, 0.05])
def test_the_noise_estimate_survives_dropping_the_wrong_labels(seen_again):
    wrong = torch.arange(SIZE) < 0.3 * SIZE
    loss, rival = with_rivals(4 * torch.eye(3)[wrong.long()], torch.zeros(SIZE).long())
    leads, climate = lead(loss, rival), Climate(context())
    rows = ~wrong | (torch.arange(SIZE) < 0.3 * SIZE * seen_again)
    climate.add(loss[rows], rival[rows], leads[rows])
    climate.read(0, loss, leads, EVEN)
    assert climate.noise == pytest.approx(0.3, abs=1e-3) == climate.error


@pytest.mark.parametrize(("wrong", "least", "most"), [(0.0, 0, 0.01), (0.3, 0.1, 0.4)])
def test_general_recognises_wrong_labels_and_trains_on_few(wrong, least, most, digits):
    data = ndf.load_data("digits", label_noise=wrong)
    training = Training(make_setup(data, device="cpu"), data.train, find_method("general"), seed=0)
    training.run_to(training.steps)
    memory = training.selector.observer.memory
    assert least <= memory.climate.noise <= most
    assert memory.visits[data.train.labels != digits.train.labels].sum() <= 0.6 * wrong * memory.trained


def random_state(random):
    noise, error, weakness, residual, progress = (torch.rand(5, generator=random) ** 3).tolist()
    loss, age, leads = torch.rand(3, 6, generator=random)
    return features.State(
        loss=loss,
        leads=20 * leads - 10,
        age=age,
        visits=torch.arange(6),
        noise=noise,
        error=error,
        weakness=weakness,
        residual=residual,
        progress=progress,
        epochs=10 * age[0].item(),
        classes=2,
        batch_size=3,
        mean_loss=loss.mean(),
    )


@pytest.mark.parametrize("name", ["lead_by_climate", "rank_by_residual"])
def test_the_gates_share_one_unit_of_weight_between_their_curves(name):
    random = torch.Generator().manual_seed(0)
    for _ in range(50):
        values = features.compute([name], random_state(random))
        assert values.min() >= 0
        torch.testing.assert_close(values.sum(1), torch.ones(6))


@pytest.mark.parametrize("names", [features.ADAPTIVE, features.SCALE_FREE, features.PORTABLE])
def test_gating_the_weights_gives_the_scores_of_the_whole_features(names):
    random, blank = torch.Generator().manual_seed(0), Policy.blank("remembered", names, 2)
    for _ in range(20):
        policy, state = (
            blank.with_weights(torch.randn(blank.weight_count, generator=random)),
            random_state(random),
        )
        torch.testing.assert_close(policy.judge(state), policy.scores(features.compute(names, state)))


@pytest.mark.parametrize("name", shipped())
def test_a_shipped_policy_opens_and_its_first_pass_takes_each_example_once(name):
    assert json.loads(cli("inspect", name, "--json").stdout)["about"]["finding"]
    losses = torch.rand(SIZE, generator=torch.Generator().manual_seed(0))
    assert Scripted(find_method(name), losses).order.sort().values.tolist() == list(range(SIZE))


def test_one_set_of_weights_gives_about_the_same_rates_as_a_filter_and_as_an_ordering():
    losses = torch.cat([torch.full((500,), 0.001), torch.full((500,), 2.0)])
    for mode in ("filter", "order"):
        policy = by_difficulty(9, 9, 9, 9, 0, -1, -1, mode=mode)
        easy = (Scripted(Method(mode, policy), losses, steps=3000).order[10_000:] < 500).float().mean()
        assert easy / (1 - easy) == pytest.approx(1 / (1 + math.e), abs=0.12)


def test_general_reads_ranks_where_there_are_no_logits():
    def order(policy, scale):
        batches, seen = ndf.select(TensorDataset(torch.arange(SIZE)), policy, batch_size=10, steps=400), []
        for (rows,) in batches:
            batches.observe(scale * (rows + 1) * 0.98**batches.step)
            seen.append(rows)
        return torch.cat(seen)

    ranked = order("general-losses", 1.0)
    assert torch.equal(ranked, order("general", 2.0**-20)) and torch.equal(ranked, order("general", 2.0**20))
    assert (ranked[SIZE:] < SIZE // 2).float().mean() < 0.45


def read_with_error(climate, step, error, counts=EVEN):
    ones = torch.ones(SIZE)
    climate.add(0.01 * ones, 5 * ones, 5 * ones)
    climate.read(step, ones, torch.where(torch.arange(SIZE) < error * SIZE, -1.0, 5.0), counts)
    return climate.weakness


def test_weakness_is_measured_against_naming_the_commonest_class():
    assert read_with_error(Climate(context()), 0, 0.06) == pytest.approx(0.09, abs=0.001)
    assert read_with_error(Climate(context()), 0, 0.06, torch.tensor([940, 60])) == pytest.approx(1, abs=0.02)


def test_a_learner_that_always_names_the_commonest_class_is_weak_though_its_misses_look_like_noise():
    labels = (torch.arange(SIZE) < 0.25 * SIZE).long()
    loss, rival = with_rivals(torch.tensor([[2.0, 0]]).repeat(SIZE, 1), labels)
    climate = Climate(context())
    climate.add(loss, rival, lead(loss, rival))
    climate.read(0, loss, lead(loss, rival), labels.bincount())
    assert climate.noise == pytest.approx(0.25, abs=1e-3) and climate.weakness > features.WEAKNESS[1]


def test_weakness_falls_early_in_a_run_and_never_later():
    climate = Climate(context(steps=10_000))
    errors = {500: 0.6, 2000: 0.4, 2500: 0.3, 5000: 0.1, 9000: 0.0}
    found = [read_with_error(climate, step, error) for step, error in errors.items()]
    assert found == pytest.approx([0.9, 0.6, 0.45, 0.45, 0.45], abs=0.001)


def test_general_does_not_talk_a_learner_into_a_rare_class_that_nothing_predicts(tmp_path):
    random = np.random.default_rng(0)
    np.savez(
        tmp_path / "rare.npz", x=random.normal(size=(6000, 80)), y=(random.random(6000) < 0.06).astype(int)
    )
    data = ndf.load_data(tmp_path / "rare.npz")
    plain, ours = (
        ndf.apply_policy(data, name, device="cpu")["test_accuracy"] for name in ("uniform", "general")
    )
    assert ours > plain - 0.004


def imbalanced_run(state=None):
    labels = (torch.arange(640) % 10 == 0).long()
    batches, seen = ndf.select(TensorDataset(torch.arange(640), labels), batch_size=10, steps=200), []
    if state:
        batches.load_state_dict(state)
    for rows, some in batches:
        batches.observe(torch.stack([1 + rows.sin(), rows.cos()], 1), some)
        seen.append(rows.tolist())
        if batches.step == 80:
            state = batches.state_dict()
    return seen, state


def test_a_resumed_loop_remembers_the_labels():
    whole, state = imbalanced_run()
    assert imbalanced_run(state)[0] == whole[80:]


def test_a_loop_may_run_under_autocast():
    with torch.autocast("cpu"):
        assert len(imbalanced_run()[0]) == 200


def test_a_loss_spike_does_not_set_the_opening_level():
    climate, losses = (
        Climate(context()),
        torch.cat([torch.tensor([math.inf, math.nan, 1e9]), torch.ones(300)]),
    )
    climate.add(losses, losses, losses)
    climate.read(0, torch.full((SIZE,), 0.5), torch.ones(SIZE), EVEN)
    assert climate.residual == 0.5


def test_a_policy_with_history_can_start_a_search_for_a_users_model():
    points = torch.randn(200, 2, generator=torch.Generator().manual_seed(0))
    dataset = TensorDataset(points, (points[:, 0] > 0).long())
    policy = ndf.train_policy(
        lambda: torch.nn.Linear(2, 2), dataset, start=favour_hard(), episodes=2, workers=1
    )
    assert policy.about["episodes"] == 2


def test_apply_policy_uses_general_by_default(table_file, tmp_path):
    printed = json.loads(cli("apply-policy", table_file, "--out", tmp_path / "run", "--json").stdout)
    assert printed["settings"]["policy"] == ndf.apply_policy(table_file)["settings"]["policy"] == "general"
