import io
import random
import weakref
from dataclasses import replace
from itertools import islice
from pathlib import Path

import datasets
import numpy as np
import pytest
import torch
from helpers import (
    by_margin,
    drop_easy,
    favour_hard,
    keep_all,
    no_cycle_collector,
    random_policy,
    same_weights,
)
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset, TensorDataset

import ndf
from ndf.policy import features
from ndf.policy.network import NetworkPolicy
from ndf.search.algorithms.reinforce import initial_policy

FORMAT_1 = Path(__file__).parent / "fixtures" / "v1" / "general.safetensors"  # The helpers make format 2.
SIZE = 400
LABELS = torch.arange(SIZE) % 4
INPUTS = torch.eye(4)[LABELS] * 3 + torch.randn(SIZE, 4, generator=torch.Generator().manual_seed(0))
PLAIN, ROWS = TensorDataset(INPUTS, LABELS), TensorDataset(torch.arange(SIZE))
EASY_THEN_HARD = torch.where(torch.arange(SIZE) < SIZE // 2, 0.001, 2.0)


class Jittered(Dataset):
    def __init__(self):
        self.reads = []

    def __len__(self):
        return SIZE

    def __getitem__(self, row):
        self.reads.append(row)
        return INPUTS[row] + 0.1 * (torch.rand(()) + random.random() + np.random.rand()), LABELS[row]


def new_model():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 4))


def train(model, batches, most=None):
    optimizer = torch.optim.SGD(model.parameters(), 0.3)
    for inputs, labels in islice(batches, most):
        logits = model(inputs)
        optimizer.zero_grad()
        batches.loss(logits, labels).backward()
        optimizer.step()
    return model


def accuracy(model):
    return (model.eval()(INPUTS).argmax(1) == LABELS).float().mean()


def rows_under(policy, losses=EASY_THEN_HARD, **options):
    batches, seen = ndf.select(ROWS, policy, **{"batch_size": 10, "steps": 200, **options}), []
    for (rows,) in batches:
        batches.observe(losses[rows])
        seen.append(rows)
    return torch.cat(seen)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("policy", [drop_easy(), favour_hard()])
def test_outcomes_reach_the_examples_that_earned_them(policy, workers):
    seen = rows_under(policy, num_workers=workers)
    assert len(seen) == 2000 and len(seen.unique()) == SIZE
    assert (seen[1000:] < SIZE // 2).float().mean() < 0.15


def test_a_dropped_example_is_never_loaded():
    batches = ndf.select(dataset := Jittered(), drop_easy(), batch_size=10, steps=200)
    assert not dataset.reads and accuracy(train(new_model(), batches)) > 0.8
    assert len(dataset.reads) == 2000 and max(map(dataset.reads.count, range(SIZE))) > 6


@pytest.mark.parametrize(
    "policy", ["general", "uniform", drop_easy("fresh"), favour_hard("fresh"), "hardest"]
)
def test_it_trains_and_touches_no_global_random_state(policy):
    def states():
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()

    before, first, second = states(), new_model(), new_model()
    for model in (first, second):
        train(model, ndf.select(PLAIN, policy, batch_size=16, steps=60, model=model))
    assert states() == before and same_weights(first, second) and accuracy(first) > 0.8


def test_scoring_leaves_the_model_and_the_generators_as_plain_training_would():
    def run(policy):
        torch.manual_seed(0), random.seed(0), np.random.seed(0)
        return train(
            model := new_model(), ndf.select(Jittered(), policy, batch_size=10, steps=50, model=model)
        )

    assert same_weights(run("uniform"), run(keep_all("fresh")))


@pytest.mark.parametrize("length", [{"steps": 75}, {"epochs": 3}])
def test_schedules_end_exactly_at_the_last_step(length):
    batches, model = (
        ndf.select(PLAIN, drop_easy(), batch_size=16, shuffle=True, drop_last=False, **length),
        new_model(),
    )
    assert batches.steps == 75 == len(batches) * length.get("epochs", 1)
    optimizers = [torch.optim.SGD(model.parameters(), 0.1) for _ in range(2)]
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimizers[0], 0.1, total_steps=batches.steps)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizers[1], batches.steps)
    for _ in range(length.get("epochs", 1)):
        for inputs, labels in batches:
            batches.observe(model(inputs), labels)
            for each in (*optimizers, cycle, cosine):
                each.step()
    assert cycle.last_epoch == 75 and cosine.get_last_lr() == [pytest.approx(0)]
    with pytest.raises(ndf.NdfError, match="pass epochs="):
        next(iter(batches))


@pytest.mark.parametrize("signal", ["remembered", "fresh"])
def test_dict_batches_a_collate_function_autocast_accumulation_and_compile(signal):
    def collate(examples):
        return {
            "x": torch.tensor([each["x"] for each in examples]),
            "label": torch.tensor([each["label"] for each in examples]),
        }

    table, model = datasets.Dataset.from_dict({"x": INPUTS.tolist(), "label": LABELS.tolist()}), new_model()
    compiled, optimizer = torch.compile(model, backend="eager"), torch.optim.SGD(model.parameters(), 0.1)
    batches = ndf.select(
        table, drop_easy(signal), batch_size=16, steps=120, collate_fn=collate, model=compiled
    )
    for step, batch in enumerate(batches, 1):
        with torch.autocast("cpu", torch.bfloat16):
            logits = compiled(batch["x"])
            batches.observe(logits, batch["label"])
            cross_entropy(logits, batch["label"]).backward()
        if step % 3 == 0:
            optimizer.step()
            optimizer.zero_grad()
    assert step == 120 and accuracy(model) > 0.8


def test_a_policy_of_ranks_takes_losses_on_any_scale():
    policy = NetworkPolicy.blank((("loss_percentile", "unseen"), ()), 1, mode="filter")
    _, own, bias, last = policy.matrices()
    own[0], bias[0], last[0] = torch.tensor([4.0, 9.0]), 0, 9
    seen = rows_under(policy, losses := torch.arange(SIZE).float())
    assert (seen[1000:] < SIZE // 3).float().mean() < 0.1
    assert torch.equal(seen, rows_under(policy, 1000 * losses - 1e5))


def test_soft_labels_and_a_fresh_policy_with_its_own_loss():
    model = new_model()
    batches = ndf.select(
        TensorDataset(INPUTS, torch.eye(4)[LABELS]),
        "hardest",
        batch_size=8,
        steps=3,
        model=model,
        loss=lambda out, y: (out - y).square().mean(1),
    )
    for inputs, soft in batches:
        batches.observe(model(inputs), 0.9 * soft + 0.025)
    assert batches.step == 3


def test_infobatch_hands_over_its_weights():
    batches, weights = ndf.select(ROWS, "infobatch", batch_size=10, steps=200), torch.zeros(SIZE)
    for (rows,) in batches:
        batches.observe(EASY_THEN_HARD[rows])
        weights[rows] = weights[rows].maximum(batches.weights)
    assert weights[: SIZE // 2].mean() > 1.7 and weights[SIZE // 2 :].mean() < 1.1


@pytest.mark.parametrize(
    ("policy", "workers", "stop"),
    [
        (drop_easy(), 2, 57),
        (favour_hard(), 2, 41),
        (drop_easy("fresh"), 2, 13),
        (favour_hard(mode="reorder"), 0, 39),
        (random_policy(), 0, 53),
        (random_policy("filter"), 0, 53),
        ("infobatch", 0, 70),
    ],
)
def test_state_dict_resumes_mid_epoch_to_identical_weights(policy, workers, stop):
    def start():
        dataset, model = Jittered() if workers else PLAIN, new_model()
        return model, ndf.select(dataset, policy, batch_size=10, steps=130, num_workers=workers, model=model)

    whole = train(*start())
    model, batches = start()
    train(model, batches, stop)
    torch.save({"model": model.state_dict(), "batches": batches.state_dict()}, file := io.BytesIO())
    saved, (model, batches) = torch.load(io.BytesIO(file.getvalue()), weights_only=True), start()
    model.load_state_dict(saved["model"])
    batches.load_state_dict(saved["batches"])
    assert batches.step == stop and same_weights(train(model, batches), whole)


def test_a_filter_that_keeps_everything_trains_exactly_as_uniform_does():
    plain, filtered = (
        train(new_model(), ndf.select(PLAIN, policy, batch_size=16, steps=70))
        for policy in ("uniform", keep_all(weighted=True))
    )
    assert same_weights(plain, filtered)


@pytest.mark.parametrize("promised", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_learned_policy_sets_weights_only_for_a_loop_that_applies_them(promised, weighted):
    batches, given = (
        ndf.select(ROWS, by_margin(0, -1, mode="order", weighted=weighted), batch_size=10, steps=120),
        [],
    )
    if promised:
        batches.use_weights()
    for (rows,) in batches:
        given += [batches.weights, batches.observe(EASY_THEN_HARD[rows])]
    if promised and weighted:
        assert torch.equal(torch.cat(given[::2]), torch.cat(given[1::2])) and torch.cat(given).std() > 0.1
    else:
        assert given == [None] * 240


@pytest.mark.parametrize("mode", ["filter", "order"])
@pytest.mark.parametrize("labelled", [False, True])
def test_the_fallback_takes_over_in_a_loop_that_reports_only_losses(mode, labelled):
    policy = replace(by_margin(0, -4, mode=mode), fallback=by_margin(-4, 0, mode=mode))
    batches, seen = ndf.select(ROWS, policy, batch_size=10, steps=200), []
    for (rows,) in batches:
        chances = (-EASY_THEN_HARD[rows]).exp()
        logits = torch.stack([chances, 1 - chances], 1).log()
        batches.observe(*((logits, 0 * rows) if labelled else (EASY_THEN_HARD[rows],)))
        seen.append(rows)
    easy = (torch.cat(seen[120:]) < SIZE // 2).float().mean()
    assert easy < 0.25 if labelled else easy > 0.75


def test_a_fallback_with_other_features_behaves_as_it_would_alone():
    fallback = random_policy(names=features.LOSSES)
    assert torch.equal(rows_under(replace(random_policy(), fallback=fallback)), rows_under(fallback))


@pytest.mark.parametrize("policy", ["uniform", random_policy(), drop_easy("fresh")])
@pytest.mark.parametrize("most", [None, 5])
def test_a_loop_that_is_over_frees_its_model_and_data_without_the_cycle_collector(policy, most):
    train(
        new_model(), ndf.select(PLAIN, "uniform", batch_size=10, steps=1)
    )  # Lazy imports hold their callers.
    with no_cycle_collector():
        model, dataset = new_model(), Jittered()
        train(model, ndf.select(dataset, policy, batch_size=10, steps=20, model=model), most)
        watched = [weakref.ref(model), weakref.ref(dataset)]
        del model, dataset
        assert [each() is None for each in watched] == [True, True]


def test_another_runs_state_is_refused_by_the_difference():
    state = ndf.select(PLAIN, drop_easy(), batch_size=10, steps=9).state_dict()
    with pytest.raises(ndf.NdfError, match="batch size was 10, and is now 20"):
        ndf.select(PLAIN, drop_easy(), batch_size=20, steps=9).load_state_dict(state)
    with pytest.raises(ndf.NdfError, match="policy differs"):
        ndf.select(PLAIN, favour_hard(), batch_size=10, steps=9).load_state_dict(state)


def test_leaving_an_epoch_early_or_observing_across_its_end_leaves_the_next_one_whole():
    early, late = (ndf.select(ROWS, "uniform", batch_size=40, epochs=3, ahead=ahead) for ahead in (0, 1))
    assert [len([early.observe(rows.float()) for (rows,) in islice(early, 7)]) for _ in range(3)] == [7, 7, 7]
    seen = []
    for _ in range(3):
        for (rows,) in late:
            if seen:
                late.observe(seen[-1].float())
            seen.append(rows)
    assert (torch.cat(seen).bincount() == 3).all()


def test_a_restored_epoch_loop_finishes_the_interrupted_epoch():
    first, second = (ndf.select(ROWS, "uniform", batch_size=40, epochs=3) for _ in range(2))
    for (rows,) in islice(first, 4):
        first.observe(rows.float())
    second.load_state_dict(first.state_dict())
    assert [len([second.observe(rows.float()) for (rows,) in second]) for _ in range(3)] == [6, 10, 10]


def test_a_peek_costs_no_batch_and_a_loop_may_read_ahead():
    batches = ndf.select(ROWS, drop_easy(), batch_size=10, steps=200, ahead=3)
    (first,), seen = next(iter(batches)), []
    loop = iter(batches)
    while group := list(islice(loop, 4)):
        for (rows,) in group:
            batches.observe(EASY_THEN_HARD[rows])
            seen.append(rows)
    assert len(seen) == 200 and torch.equal(seen[0], first)
    assert (torch.cat(seen[100:]) < SIZE // 2).float().mean() < 0.15


@pytest.mark.parametrize("workers", [0, 1])
def test_a_forgotten_observe_is_caught_after_the_first_batch(workers):
    seen = []
    with pytest.raises(ndf.NdfError, match=r"call batches\.observe"):
        seen.extend(ndf.select(PLAIN, "uniform", batch_size=8, steps=50, num_workers=workers))
    assert len(seen) == 1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((torch.tensor(0.7),), "mean loss.*reduction='none'"),
        ((0.7,), "got a float"),
        ((torch.zeros(4, 8), LABELS[:8]), r"shape \(4, 8\) for a batch of 8"),
        ((torch.zeros(8, 4),), "no labels"),
        ((torch.zeros(8, 5, 4), torch.zeros(8, 5).long()), "leave out the labels"),
        ((torch.zeros(8), LABELS[:8]), "out of range.*leave out the labels"),
        ((torch.zeros(8, 4), LABELS[:8] + 1), "out of range"),
        ((torch.zeros(8, 4), LABELS[:8] - 1), "out of range"),
        ((torch.zeros(8, 4), torch.ones(8, 4)), "add up to 1"),
        ((torch.linspace(-1, 1, 8)[:, None],), "binary logit together with its labels"),
        ((torch.zeros(8, 4), LABELS[:8].float()), "whole class numbers"),
        ((torch.zeros(8, 4), LABELS[:7]), "whole class numbers"),
    ],
)
def test_a_wrong_report_says_what_to_change(given, message):
    batches = ndf.select(PLAIN, drop_easy(), batch_size=8, steps=5)
    next(iter(batches))
    with pytest.raises(ndf.NdfError, match=message):
        batches.observe(*given)
    batches.observe(torch.zeros(8, 1))
    with pytest.raises(ndf.NdfError, match="once for each batch"):
        batches.observe(torch.zeros(8))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dataset": iter(PLAIN)}, "map-style"),
        ({"dataset": DataLoader(PLAIN)}, "loader.dataset"),
        ({"dataset": {"train": PLAIN}}, "one split"),
        ({"dataset": []}, "empty"),
        ({"lengths": [3, 4]}, r"each of the 400 examples; it has the shape \(2,\)"),
        ({"lengths": ["long"] * SIZE}, "one number for each"),
        ({"lengths": len}, "one number for each"),
        ({"lengths": [None] * SIZE}, "negative or missing"),
        ({"buffer": 100}, "for a stream"),
        ({"steps": None}, "steps= or epochs="),
        ({"steps": 2.5}, "whole number"),
        ({"shuffle": False}, "leave out shuffle="),
        ({"sampler": range(9)}, "leave out sampler="),
        ({"policy": drop_easy("fresh")}, "pass model="),
        ({"policy": "online-order"}, "held-out data"),
        ({"policy": initial_policy("filter", "remembered", 4, 0)}, "held-out data"),
    ],
)
def test_mistakes_are_caught_before_training(change, message):
    with pytest.raises(ndf.NdfError, match=message):
        ndf.select(**{"dataset": PLAIN, "policy": "uniform", "batch_size": 8, "steps": 5, **change})


@pytest.mark.parametrize("policy", [FORMAT_1, random_policy()])
def test_lengths_group_the_batches_and_belong_to_the_state(policy):
    lengths = torch.arange(SIZE) % 50
    seen = rows_under(policy, lengths=lengths.numpy())
    assert lengths[seen].view(-1, 10).amax(1).float().mean() < 1.15 * lengths[seen].float().mean()
    assert torch.equal(rows_under(policy, lengths=[7] * SIZE), rows_under(policy))
    state = ndf.select(ROWS, batch_size=10, steps=9, lengths=lengths).state_dict()
    with pytest.raises(ndf.NdfError, match="grouping by length differs"):
        ndf.select(ROWS, batch_size=10, steps=9).load_state_dict(state)


@pytest.mark.parametrize("policy", ["uniform", FORMAT_1, favour_hard()])
def test_the_batches_show_their_rows_and_visits_and_looking_changes_nothing(policy):
    batches, counts, seen = ndf.select(ROWS, policy, batch_size=10, steps=200), torch.zeros(SIZE).long(), []
    assert batches.suspicion.isnan().all()
    for (rows,) in batches:
        batches.observe(EASY_THEN_HARD[rows])
        counts += rows.bincount(minlength=SIZE)
        assert torch.equal(batches.indices, rows) and torch.equal(batches.visits, counts)
        seen.append(rows)
    assert torch.equal(torch.cat(seen), rows_under(policy))


@pytest.mark.parametrize("policy", ["uniform", FORMAT_1, random_policy()])
def test_wrong_labels_are_the_most_suspect(policy):
    wrong, inputs = torch.arange(SIZE) % 11 == 0, torch.eye(4)[LABELS] * 3 + INPUTS
    batches = ndf.select(TensorDataset(inputs, (LABELS + wrong) % 4), policy, batch_size=10, steps=240)
    train(new_model(), batches)
    assert (batches.suspicion[wrong] > 0.5).all() and (batches.suspicion[~wrong] > 0.5).sum() <= 4


def test_state_takes_at_most_64_bytes_an_example():
    def size(value):
        parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        return value.nbytes if isinstance(value, torch.Tensor) else sum(map(size, parts))

    batches = ndf.select(range(10**6), drop_easy(), batch_size=100, steps=10**5)
    for rows in islice(batches, 50):
        batches.observe(torch.ones(len(rows)))
    assert 12 < size(batches.state_dict()) / 10**6 <= 64
