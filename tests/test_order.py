import math
from functools import partial
from itertools import pairwise

import pytest
import torch
from helpers import METHODS, Scripted, by_margin, cli, favour_hard

import ndf
from ndf.learners.bank import feature_bank
from ndf.policy.file import save_policy
from ndf.selectors.driver import Driver
from ndf.selectors.learned import MAX_DRAW
from ndf.selectors.methods import Method
from ndf.selectors.ordering import Ordering
from ndf.selectors.protocol import Context
from ndf.training.setup import RunConfig, make_setup

EASY_THEN_HARD = torch.cat([torch.full((500,), 0.001), torch.full((500,), 2.0)])


def ordering(hard, easy, mode="order"):
    return Method(mode, by_margin(hard, easy, mode=mode))


def test_a_blank_ordering_spreads_its_draws_more_evenly_than_chance():
    times = Scripted(ordering(0, 0), EASY_THEN_HARD, steps=800).order.bincount(minlength=1000).float()
    assert times.mean() == 8 and times.std() < 0.4 * math.sqrt(8)


def test_a_score_sets_how_often_an_example_returns_and_none_is_lost():
    order = Scripted(ordering(0, -3), EASY_THEN_HARD, steps=3000).order
    times = order[10_000:].bincount(minlength=1000).float()
    assert math.exp(-3) < times[:500].mean() / times[500:].mean() < 0.2  # a finite pool softens it
    assert times.min() > 0


@pytest.mark.parametrize("seed", [0, 1, 2, 5, 11])
def test_batches_have_no_repeats_and_a_reordering_shows_each_example_once_a_pass(seed):
    random = torch.Generator().manual_seed(seed)
    size, batch_size = 11 + 83 * seed, int(torch.randint(2, 12, (), generator=random))
    losses, steps = torch.rand(size, generator=random) * 4, 4 * size // batch_size + 1
    for name in ("order", "fresh order", "reorder"):
        scripted = Scripted(METHODS[name], losses, batch_size=batch_size, steps=steps, seed=seed)
        assert all(len(batch.unique()) == batch_size for batch in scripted.batches)
    assert (scripted.order[: 4 * size].view(4, size).sort().values == torch.arange(size)).all()


def test_a_reordering_brings_its_favourites_forward():
    order = Scripted(ordering(0, -8, mode="reorder"), EASY_THEN_HARD, steps=200).order
    place = order[1000:].argsort().float()
    assert place[500:].mean() + 150 < place[:500].mean()


@pytest.mark.parametrize("signal", ["remembered", "fresh"])
def test_the_pool_is_bounded_whatever_the_size(signal):
    def pool(size):
        draws = []
        make = partial(Ordering, policy=policy, watch=draws.append)
        make.needs = Method("p", policy).needs
        Scripted(make, torch.ones(size), 128, 300 if signal == "remembered" else 5)
        return max(len(draw.keep) for draw in draws)

    policy = favour_hard(signal)
    assert pool(50_000) == pool(500_000) <= policy.pool * MAX_DRAW


def batches_of(labels, batch_size, steps):
    """The batches of an ordering whose learner finds every example equally hard."""
    classes, method = int(labels.max()) + 1, METHODS["order"]
    context = Context(labels=labels, classes=classes, batch_size=batch_size, steps=steps, seed=0)
    driver, batches = Driver(method, method.needs, context), []
    for step in range(steps):
        batches.append(driver.batch(step).indices)
        driver.observe_logits(torch.zeros(batch_size, classes))
    return batches


@pytest.mark.parametrize("size", [4000, 4013])
def test_the_batches_of_a_draw_have_the_same_mix_of_classes_in_a_random_order(size):
    labels = (torch.arange(size) % 10 // 4).clamp(max=2)
    batches = batches_of(labels, 20, 800)
    assert all(len(batch.unique()) == 20 for batch in batches)
    assert len(torch.cat(batches).unique()) == size
    firsts = (labels[torch.stack(batches)] == 0).float()
    assert firsts.sum(1).std() < 1  # a plain shuffle gives 2.2
    assert (firsts[:, :10].mean() - firsts[:, 10:].mean()).abs() < 0.1


def test_many_classes_do_not_come_in_runs():
    labels = torch.arange(12_800) % 100
    classes = [labels[batch] for batch in batches_of(labels, 32, 400)]
    assert torch.cat([torch.isin(*pair) for pair in pairwise(classes)]).float().mean() < 0.4


@pytest.mark.parametrize(
    ("kind", "detailed"), [("image", True), ("image", False), ("text", False), ("table", False)]
)
def test_each_kind_of_data_has_a_bank_in_which_a_class_is_alike(
    kind, detailed, image_folder, text_folder, table_file
):
    data = ndf.load_data({"image": image_folder, "text": text_folder, "table": table_file}[kind])
    make = partial(
        feature_bank, data.train.inputs, make_setup(data, RunConfig(device="cpu")).task, 0, detailed
    )
    bank, same = make(), data.train.labels[:, None] == data.train.labels
    assert bank.shape == (len(data.train), 32) and torch.equal(bank, make())
    assert (bank @ bank.T)[same].mean() > (bank @ bank.T)[~same].mean() + 0.1


@pytest.mark.parametrize("mode", ["order", "reorder"])
def test_a_saved_ordering_is_inspected_applied_and_compared(mode, table_file, tmp_path, monkeypatch):
    monkeypatch.setattr("ndf.report.page.Page.plot", lambda *_: None)
    monkeypatch.setattr("ndf.comparison.training_runner.MAX_TUNING_REPEATS", 1)
    save_policy(favour_hard(mode=mode), path := tmp_path / "p")
    assert ndf.load_policy(path).mode == mode and "beside the" in cli("inspect", path).stdout
    assert ndf.apply_policy(table_file, path, tmp_path / "run", epochs=3)["test_accuracy"] == 1
    assert "kept means drawn" in (tmp_path / "run" / "report.html").read_text()
    assert (
        ndf.compare(table_file, path, epochs=1, seeds=2, workers=1, control_limit=1)["rows"][1]["accuracy"]
        > 0.9
    )
