"""Grouping by length, in the driver that every loop shares."""

import pytest
import torch
from helpers import METHODS, Scripted

from ndf.ranks import Ranks
from ndf.selectors.driver import Driver
from ndf.selectors.methods import find_method
from ndf.selectors.protocol import Context

LOSSES = torch.linspace(0.01, 3, 640)
LENGTHS = torch.empty(640).log_normal_(2.5, 0.7, generator=torch.Generator().manual_seed(0)).ceil().long()
GROUPED = {name: method for name, method in METHODS.items() if "online-order" not in name}


def padded(batches):
    return sum(int(LENGTHS[batch].max()) * len(batch) for batch in batches)


def driver_of(method, **options):
    context = Context(
        labels=torch.arange(640) % 2, classes=2, batch_size=10, steps=150, seed=0, lengths=LENGTHS
    )
    return Driver(method, method.needs, context, **options)


def train(driver, steps, ahead=0):
    for step in steps:
        driver.batch(min(step + ahead, 149))
        indices = driver.batch(step).indices
        driver.observe_logits(torch.stack([LOSSES[indices], torch.full((10,), step / 50)], 1))
        yield indices.tolist()


@pytest.mark.parametrize("name", GROUPED)
def test_every_selector_trains_on_what_it_chose_with_less_padding(name):
    chosen = []

    def recording(context):
        selector = GROUPED[name](context)
        choose = selector.batch
        selector.batch = lambda step: chosen.append(choose(step)) or chosen[-1]
        return selector

    def pairs(batches):
        weighted = [(rows, torch.ones(10) if weights is None else weights) for rows, weights in batches]
        return sorted(
            pair for rows, weights in weighted for pair in zip(rows.tolist(), weights.tolist(), strict=True)
        )

    recording.needs = GROUPED[name].needs
    run = Scripted(recording, LOSSES, steps=150, reference=LOSSES.flip(0), lengths=LENGTHS)
    assert pairs(zip(run.batches, run.weights, strict=True)) == pairs(chosen)
    assert padded(run.batches) < 0.7 * padded(batch.indices for batch in chosen)


def test_uniform_trains_on_the_same_examples_with_lengths_as_without():
    orders = [Scripted(find_method("uniform"), LOSSES, lengths=each).order for each in (LENGTHS, None)]
    assert torch.equal(orders[0].sort().values, orders[1].sort().values)


def test_where_length_is_the_label_no_class_comes_three_batches_in_a_row_within_a_window():
    batches = Scripted(find_method("uniform"), LOSSES, steps=160, lengths=LENGTHS).order.view(10, 16, 10)
    means = LENGTHS[batches].float().mean(2)
    long = (means > means.median(1, keepdim=True).values).unfold(1, 3, 1).sum(2)
    assert set(long.unique().tolist()) == {1, 2}


def test_ranks_get_equal_lengths_and_together_what_one_process_would():
    method = find_method("uniform")
    whole, *parts = (driver_of(method, ranks=each) for each in (Ranks(), Ranks(0, 2), Ranks(1, 2)))
    for step in range(150):
        first, second = (part.batch(step).indices for part in parts)
        assert torch.equal(torch.cat([first, second]), whole.batch(step).indices)
        assert LENGTHS[first].max() >= LENGTHS[second].median() >= LENGTHS[first].min()


@pytest.mark.parametrize("name", ["general", "infobatch", "uniform"])
def test_a_run_resumes_exactly_in_the_middle_of_a_window_however_far_ahead_it_reads(name):
    whole, first, second = (driver_of(find_method(name), lag=3) for _ in range(3))
    begun = list(train(first, range(71), ahead=3))
    second.load_state_dict(first.state_dict(), torch.device("cpu"))
    assert begun + list(train(second, range(71, 150), ahead=2)) == list(train(whole, range(150)))
