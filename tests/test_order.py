import math
from functools import partial
from itertools import pairwise

import pytest
import torch
from helpers import METHODS, Scripted, by_difficulty, cli, favour_hard

import ndf
from ndf.learners.bank import feature_bank
from ndf.selection import features
from ndf.selection.history import History
from ndf.selectors.methods import Method
from ndf.selection.observer import MAX_SCAN
from ndf.selection.order import Order
from ndf.policy.policy import Policy
from ndf.policy.file import save_policy
from ndf.selectors.protocol import Context
from ndf.training.setup import make_setup

EASY_THEN_HARD = torch.cat([torch.full((500,), 0.001), torch.full((500,), 2.0)])


def ordering(*bins, mode="order"):
    return Method(mode, by_difficulty(*bins, mode=mode))


def test_a_blank_ordering_spreads_its_draws_more_evenly_than_chance():
    times = Scripted(ordering(0), EASY_THEN_HARD, steps=800).order.bincount(minlength=1000).float()
    assert times.mean() == 8 and times.std() < 0.4 * math.sqrt(8)


def test_a_score_sets_how_often_an_example_returns_and_none_is_lost():
    order = Scripted(ordering(0, 0, 0, 0, 0, -3, -3), EASY_THEN_HARD, steps=3000).order
    times = order[10_000:].bincount(minlength=1000).float()
    assert 2 / (1 + math.exp(3)) < times[:500].mean() / times[500:].mean() < 0.2  # a finite pool softens it
    assert times.min() > 0


@pytest.mark.parametrize("seed", range(12))
def test_batches_have_no_repeats_and_a_reordering_shows_each_example_once_a_pass(seed):
    random = torch.Generator().manual_seed(seed)
    size, batch_size = 11 + 83 * seed, int(torch.randint(2, 12, (), generator=random))
    losses, steps = torch.rand(size, generator=random) * 4, 4 * size // batch_size + 1
    for name in ("order", "fresh order", "reorder"):
        scripted = Scripted(METHODS[name], losses, batch_size=batch_size, steps=steps, seed=seed)
        assert all(len(batch.unique()) == batch_size for batch in scripted.batches)
    assert (scripted.order[: 4 * size].view(4, size).sort().values == torch.arange(size)).all()


def test_a_reordering_brings_its_favourites_forward():
    order = Scripted(ordering(9, 9, 9, 9, 9, -9, -9, mode="reorder"), EASY_THEN_HARD, steps=200).order
    place = order[1000:].argsort().float()
    assert place[500:].mean() + 150 < place[:500].mean()


def test_the_pool_is_bounded_whatever_the_size():
    def pools(size):
        seen = []
        Scripted(partial(Order, policy=favour_hard("fresh"), watch=seen.append), torch.ones(size), 128, 5)
        context = Context(
            labels=torch.zeros(size).long(), classes=2, batch_size=128, steps=10**4, seed=0, score=None
        )
        return len(seen[0].indices), len(Order(context, favour_hard()).pool())

    assert pools(50_000) == pools(500_000) and max(pools(50_000)) <= MAX_SCAN


@pytest.mark.parametrize("size", [4000, 4013])
def test_the_batches_of_a_draw_have_the_same_mix_of_classes_in_a_random_order(size):
    labels = (torch.arange(size) % 10 // 4).clamp(max=2)
    context = Context(labels=labels, classes=3, batch_size=20, steps=800, seed=0, score=None)
    order, batches = Order(context, favour_hard()), []
    for step in range(context.steps):
        batches.append(order.batch(step).indices)
        order.observe(step, batches[-1], torch.ones(20))
    assert all(len(batch.unique()) == 20 for batch in batches)
    assert torch.cat(batches)[:size].sort().values.tolist() == list(range(size))
    firsts = (labels[torch.stack(batches)] == 0).float()
    assert firsts.sum(1).std() < 1  # a plain shuffle gives 2.2
    assert (firsts[:, :10].mean() - firsts[:, 10:].mean()).abs() < 0.1


def test_many_classes_do_not_come_in_runs():
    labels = torch.arange(12_800) % 100
    order = Order(
        Context(labels=labels, classes=100, batch_size=32, steps=800, seed=0, score=None), favour_hard()
    )
    classes = [labels[order.batch(step).indices] for step in range(200)]
    assert torch.cat([torch.isin(*pair) for pair in pairwise(classes)]).float().mean() < 0.4


def test_the_history_summary_matches_a_worked_example():
    context = Context(labels=torch.tensor([0, 1, 1]), classes=2, batch_size=2, steps=1, seed=0, score=None)
    history = History(context, torch.eye(3))
    history.add(torch.tensor([0, 1]), torch.tensor([3.0, 1.0]))
    half = math.sqrt(0.5)
    trouble = [math.log((loss / 2 + 8) / 9) for loss in (3, 1, 1)]
    torch.testing.assert_close(
        history.echoes(torch.arange(3)), torch.tensor([[half, half, 0], [half, -half, 0], trouble])
    )


def test_the_head_draws_by_likeness_to_what_was_missed():
    bank = torch.eye(2)[torch.arange(1000) // 500] - 0.5
    policy = Policy.blank("remembered", ("history",), 2, mode="order").with_weights(
        torch.tensor([0, 3.0, 0, 0])
    )
    order = Scripted(Method("p", policy), EASY_THEN_HARD, steps=600, bank=lambda _: bank).order
    assert (order[1000:] >= 500).float().mean() > 0.75


@pytest.mark.parametrize(
    ("kind", "detailed"), [("image", True), ("image", False), ("text", False), ("table", False)]
)
def test_each_kind_of_data_has_a_bank_in_which_a_class_is_alike(
    kind, detailed, image_folder, text_folder, table_file
):
    data = ndf.load_data({"image": image_folder, "text": text_folder, "table": table_file}[kind])
    make = partial(feature_bank, data.train.inputs, make_setup(data, device="cpu").task, 0, detailed)
    bank, same = make(), data.train.labels[:, None] == data.train.labels
    assert bank.shape == (len(data.train), 32) and torch.equal(bank, make())
    assert (bank @ bank.T)[same].mean() > (bank @ bank.T)[~same].mean() + 0.1


def test_rank_bins_do_not_depend_on_the_scale_of_the_loss():
    rest = dict.fromkeys(("age", "visits", "progress", "classes", "batch_size", "mean_loss"))
    loss = torch.tensor([5.0, 4, 3, math.nan, 2, 1])
    expected = torch.cat([torch.eye(5)[:3], torch.zeros(1, 5), torch.eye(5)[3:]]).T
    for scaled in (loss, 1e-6 * loss, 1e6 * loss - 1e7):
        torch.testing.assert_close(features.State(loss=scaled, **rest).rank, expected)


@pytest.mark.parametrize("mode", ["order", "reorder"])
def test_a_saved_ordering_is_inspected_applied_and_compared(mode, table_file, tmp_path):
    save_policy(favour_hard(mode=mode), path := tmp_path / "p")
    assert ndf.load_policy(path).mode == mode and "beside the" in cli("inspect", path).stdout
    assert ndf.apply_policy(table_file, path, tmp_path / "run", epochs=3)["test_accuracy"] == 1
    assert "kept means drawn" in (tmp_path / "run" / "report.html").read_text()
    assert (
        ndf.compare(table_file, path, epochs=1, seeds=2, workers=1, control_limit=1)["rows"][1]["accuracy"]
        > 0.9
    )
