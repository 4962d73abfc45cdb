"""The per-example table, the run statistics, and the shipped policies that read them."""

import json
import math

import numpy as np
import pytest
import torch
from helpers import Scripted, by_margin, cli, random_policy
from released import V1
from torch.utils.data import TensorDataset

import ndf
from ndf.policy import features
from ndf.policy.outcome import Outcome
from ndf.policy.run_statistics import RunStatistics
from ndf.policy.table import ExampleTable, Visits
from ndf.selectors.methods import Method, find_method, shipped
from ndf.training.loop import Training
from ndf.training.setup import RunConfig, make_setup

SIZE = 1000
CPU = torch.device("cpu")


def visit(step, rows, logits):
    """Every label is 0."""
    return Visits(
        range(step, step + 1),
        torch.tensor(rows),
        Outcome.of_logits(torch.tensor(logits).T, torch.zeros(len(rows)).long()),
    )


def test_a_margin_is_the_label_less_the_runner_up_averaged_over_visits():
    table = ExampleTable((3,), CPU)
    table.write(visit(0, [0, 1], [[3.0, 1, 2], [0, 4, -9]]))
    table.write(visit(1, [1, 0], [[2.0, 0, 0], [999, 0, 0]]))
    torch.testing.assert_close(table.mean_margin, torch.tensor([10.5, -1, math.nan]), equal_nan=True)
    assert table.seen.tolist() == [True, True, False] and table.visits.tolist() == [2, 2, 0]


def test_the_later_of_two_visits_in_one_flush_is_remembered():
    table = ExampleTable((2,), CPU)
    table.write(visit(0, [0, 1, 0], [[1.0, 0], [2, 0], [3, 0]]))
    assert table.margin.tolist() == pytest.approx([3, 2]) and table.visits.tolist() == [2, 1]


def test_losses_alone_are_read_as_those_of_two_classes():
    logits = torch.randn(2, 50, generator=torch.Generator().manual_seed(0))
    outcome = Outcome.of_logits(logits, torch.zeros(50).long())
    torch.testing.assert_close(Outcome.of_losses(outcome.loss).margin, logits[0] - logits[1])


def statistics_after(labels, *flushes):
    table = ExampleTable((SIZE,), CPU)
    statistics = RunStatistics(table, labels, torch.Generator())
    for step, (rows, outcome) in enumerate(flushes):
        statistics.add(table, visits := Visits(range(step, step + 1), rows, outcome))
        table.write(visits)
    statistics.update(table, labels)
    return statistics


@pytest.mark.parametrize("seen_again", [1.0, 0.05])
def test_the_error_estimates_survive_dropping_the_wrong_labels(seen_again):
    rows, labels = torch.arange(SIZE), torch.zeros(SIZE).long()
    logits = 4 * torch.eye(3)[(rows < 300).long()].T
    again = rows[(rows >= 300) | (rows < 300 * seen_again)]
    found = statistics_after(
        labels, *((some, Outcome.of_logits(logits[:, some], labels[some])) for some in (rows, again))
    )
    assert found.error == found.confident_error == pytest.approx(0.3)
    assert found.first_misses / found.first_visits == pytest.approx(0.3)


def test_chance_error_is_that_of_naming_the_commonest_class():
    rows = torch.arange(SIZE)
    assert statistics_after(rows % 4).chance_error == pytest.approx(0.75, abs=0.002)
    assert statistics_after((rows < 60).long()).chance_error == pytest.approx(0.06, abs=0.002)


def test_a_loss_spike_does_not_set_the_opening_level():
    losses = torch.cat([torch.tensor([math.inf, math.nan, 1e9]), torch.ones(300)])
    found = statistics_after(torch.zeros(SIZE).long(), (torch.arange(303), Outcome.of_losses(losses)))
    assert found.opening_loss == 1


def test_general_trains_on_few_wrong_labels(digits):
    data = ndf.load_data("digits", label_noise=0.3)
    training = Training(
        make_setup(data, RunConfig(device="cpu")),
        data.train,
        find_method("general"),
        seed=0,
        find_suspects=True,
    )
    training.run_to(training.steps)
    assert (
        training.driver.table.visits[data.train.labels != digits.train.labels].sum()
        <= 0.6 * 0.3 * training.trained
    )


@pytest.mark.parametrize("name", shipped())
def test_a_shipped_policy_opens_and_leaves_no_example_out_of_a_long_run(name):
    assert json.loads(cli("inspect", name, "--json").stdout)["about"]["finding"]
    losses = torch.rand(200, generator=torch.Generator().manual_seed(0))
    assert (
        len(Scripted(find_method(name), losses, steps=200, labels=torch.arange(200) % 2).order.unique())
        == 200
    )


def order_under(policy, scale):
    batches, seen = ndf.select(TensorDataset(torch.arange(SIZE)), policy, batch_size=10, steps=300), []
    for (rows,) in batches:
        batches.observe(scale * (rows + 1) * 0.98**batches.step)
        seen.append(rows)
    return torch.cat(seen)


def test_the_features_for_losses_do_not_depend_on_their_scale():
    policy = random_policy(names=features.LOSSES)
    assert torch.equal(order_under(policy, 2.0**-20), order_under(policy, 2.0**20))


def test_general_is_general_losses_where_there_are_no_logits():
    ranked = order_under("general-losses", 1.0)
    assert torch.equal(ranked, order_under("general", 2.0**-20)) and torch.equal(
        ranked, order_under("general", 2.0**20)
    )


def test_a_format_1_ordering_can_start_a_search_for_a_users_model():
    points = torch.randn(200, 2, generator=torch.Generator().manual_seed(0))
    dataset = TensorDataset(points, (points[:, 0] > 0).long())
    policy = ndf.train_policy(
        lambda: torch.nn.Linear(2, 2), dataset, start=V1 / "order.safetensors", episodes=2, workers=1
    )
    assert policy.about["episodes"] == 2 and policy.about["start"] == "order"


def test_one_set_of_weights_gives_about_the_same_rates_as_a_filter_and_as_an_ordering():
    losses = torch.cat([torch.full((500,), 0.001), torch.full((500,), 2.0)])
    for mode in ("filter", "order"):
        policy = by_margin(-1, -2, mode=mode)
        easy = (Scripted(Method(mode, policy), losses, steps=1500).order[7000:] < 500).float().mean()
        assert easy / (1 - easy) == pytest.approx((1 + math.e) / (1 + math.e**2), abs=0.12)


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


def test_apply_policy_uses_general_by_default(table_file, tmp_path):
    printed = json.loads(cli("apply-policy", table_file, "--out", tmp_path / "run", "--json").stdout)
    assert printed["settings"]["policy"] == ndf.apply_policy(table_file)["settings"]["policy"] == "general"
