import json
import math

import pytest
import torch
from helpers import Scripted, by_difficulty, cli, favour_hard
from torch.utils.data import TensorDataset

import ndf
from ndf.selection import features
from ndf.selection.climate import Climate
from ndf.selection.memory import Memory, lead
from ndf.selection.methods import UNIFORM, Method, find_method, shipped
from ndf.selection.selector import Context, with_rivals
from ndf.training.loop import Training
from ndf.training.setup import make_setup

SIZE = 1000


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
    assert climate.noise(leads) == pytest.approx(0.3, abs=1e-3) == climate.error(leads)


@pytest.mark.parametrize(("wrong", "least", "most"), [(0.0, 0, 0.01), (0.3, 0.1, 0.4)])
def test_general_recognises_wrong_labels_and_trains_on_few(wrong, least, most, digits):
    data = ndf.load_data("digits", label_noise=wrong)
    training = Training(make_setup(data, device="cpu"), data.train, find_method("general"), seed=0)
    training.run_to(training.steps)
    memory = training.selector.observer.memory
    assert least <= memory.climate.noise(memory.lead) <= most
    assert memory.visits[data.train.labels != digits.train.labels].sum() <= 0.6 * wrong * memory.trained


def test_the_climate_shares_one_unit_of_weight_between_its_curves():
    random = torch.Generator().manual_seed(0)
    rest = dict.fromkeys(("age", "visits", "progress", "classes", "batch_size", "mean_loss"))
    for noise, error in [(0.0, 0.0), (1.0, 1.0), (0.01, 0.9), *torch.rand(20, 2, generator=random).tolist()]:
        leads = 9 * torch.randn(5, generator=random)
        state = features.State(
            loss=leads,
            leads=leads,
            noise=torch.tensor(noise),
            error=torch.tensor(error),
            opening=torch.ones(()),
            **rest,
        )
        values = features.compute(["lead_by_climate"], state)
        torch.testing.assert_close(values.sum(1), torch.ones(5))
        if error - noise > 0.45 or noise > 0.55:  # it is too weak, or it guesses
            assert not values[:, :-7].any()


@pytest.mark.parametrize("name", shipped())
def test_a_shipped_policy_opens_and_its_first_pass_is_plain_shuffling(name):
    assert json.loads(cli("inspect", name, "--json").stdout)["about"]["finding"]
    losses = torch.rand(SIZE, generator=torch.Generator().manual_seed(0))
    assert torch.equal(Scripted(find_method(name), losses).order, Scripted(UNIFORM, losses).order)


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


def test_general_stops_dwelling_on_misses_when_few_classes_overlap():
    rest = dict.fromkeys(("classes", "batch_size", "mean_loss"))
    climate = {"noise": torch.tensor(0.001), "error": torch.tensor(0.12), "progress": 0.5}
    policy, leads, ones = find_method("general").policy, torch.tensor([-4.0, 0.5]), torch.ones(2)

    def favour(epochs, classes):
        climate["opening"] = torch.tensor(math.log(classes))
        state = features.State(
            loss=ones, leads=leads, age=ones, visits=ones, epochs=epochs, **climate, **rest
        )
        missed, near = policy.scores(features.compute(policy.features, state)).sigmoid()
        return missed / near

    assert min(favour(2, 2), favour(3, 10)) > 0.5 and favour(3, 2) < 0.1


def test_a_loss_spike_does_not_set_the_opening_level():
    climate, losses = (
        Climate(context()),
        torch.cat([torch.tensor([math.inf, math.nan, 1e9]), torch.ones(300)]),
    )
    climate.add(losses, losses, losses)
    assert climate.residual(torch.full((9,), 0.5)) == 0.5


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
