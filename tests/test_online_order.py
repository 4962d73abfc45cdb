import json
import math

import pytest
import torch
from helpers import Scripted

import ndf
from ndf.selectors.baselines import online_order
from ndf.selectors.methods import find_method

SIZE, BATCH = 60, 4


def scripted(steps, name="online-order", dev_losses=(1.0, 0.5, 0.7, 0.2, 0.3) * 9, size=SIZE):
    losses = torch.linspace(0.1, 2, size)
    return Scripted(find_method(name), losses, batch_size=BATCH, steps=steps, dev_losses=dev_losses)


def test_rewards_and_the_moving_baseline_match_a_worked_example():
    first, second, third = (80 * math.exp(-2 * loss) for loss in (1.0, 0.5, 0.7))
    baseline = 0.9 * first + 0.1 * second
    expected = [0, second - baseline, third - (0.9 * baseline + 0.1 * third)]
    assert scripted(79).selector.advantages == pytest.approx(expected)


def test_the_replayed_gradient_is_that_of_the_papers_loss_with_every_draw_kept():
    sampler = scripted(60).selector
    networks, terms = sampler.networks, []
    summary = previous = torch.zeros(1, 32)
    logger_state = policy_state = None
    for step, (batch, logits) in enumerate(zip(sampler.drawn, sampler.logits, strict=True)):
        for action in batch:
            state, policy_state = networks.policy(
                networks.encoder(torch.cat([summary, previous], 1)), policy_state
            )
            pi = networks.decoder(state).softmax(1)[0, action]
            terms.append(-(pi.log() * sampler.advantages[step // 20] - 1e-4 * pi * pi.log()))
            previous = sampler.bank[action][None]
        states, logger_state = networks.logger(torch.cat([sampler.bank[batch], logits], 1), logger_state)
        summary = networks.summary(states[-1:])
    torch.testing.assert_close(sampler.policy_state[2], state)  # so the draws came from this network too

    loss = torch.stack(terms).mean()
    expected = torch.autograd.grad(loss, list(networks.parameters()))
    assert sampler.backward() == pytest.approx(loss.item(), rel=1e-4)
    torch.testing.assert_close([p.grad for p in networks.parameters()], list(expected), atol=1e-5, rtol=1e-3)


def test_draws_follow_the_policys_distribution():
    sampler = scripted(1).selector
    chances = torch.zeros(SIZE).index_put_((torch.tensor([0, 7, SIZE - 1]),), torch.tensor([0.6, 0.3, 0.1]))
    sampler.networks.decoder.weight.data.zero_()
    sampler.networks.decoder.bias.data = chances.log()
    drawn = torch.cat([sampler.batch(step).indices for step in range(400)])
    torch.testing.assert_close(drawn.bincount() / len(drawn), chances, atol=0.03, rtol=0)


def test_one_adam_step_every_hundred_and_then_a_reset():
    start, before, after = (scripted(steps).selector for steps in (1, 99, 100))
    weights = [each.networks.summary.weight for each in (start, before, after)]
    assert torch.equal(weights[0], weights[1])
    assert (weights[2] - weights[1]).abs().max().item() == pytest.approx(online_order.RATE, rel=0.01)
    assert not after.drawn and not any(state.any() for state in after.policy_state + after.logger_state)
    assert sum(times * count for times, count in enumerate(after.updates[0]["draws"])) == 100 * BATCH


def test_no_distribution_is_kept_for_a_draw_or_across_an_update():
    size, saved = 5000, []
    sampler = scripted(60, size=size).selector
    assert not any(
        tensor.requires_grad for tensor in (*sampler.policy_state, *sampler.logits, sampler.summary)
    )
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.shape) or t, lambda t: t):
        sampler.backward()
    assert {shape for shape in saved if size in shape} == {(BATCH, size), (32, size)}


def test_the_variant_without_features_has_ones():
    assert (scripted(1, "online-order-featureless").selector.bank == 1).all()


@pytest.mark.parametrize("kind", ["image", "text"])
def test_it_runs_inside_apply_policy_on_held_out_training_data(kind, image_folder, text_folder, tmp_path):
    data = ndf.load_data(image_folder if kind == "image" else text_folder)
    result = ndf.apply_policy(data, "online-order", tmp_path, epochs=800 / len(data.train), batch_size=8)
    assert result["test_accuracy"] > 0.9
    assert result["examples_scored"] == 5 * math.ceil(0.128 * len(data.train))
    assert [update["step"] for update in json.loads((tmp_path / "sampler.json").read_text())] == [100]
    assert "How often examples are drawn" in (tmp_path / "report.html").read_text()
