"""Faults that only a GPU, or several, would show. None of these tests needs the hardware."""

import pytest
import torch
from pretend_cuda import CUDNN_LONGEST
from torch import distributed as dist
from torch import nn
from torch.utils.data import TensorDataset

import ndf
from ndf import seeds
from ndf.learners.learner import Task
from ndf.learners.lstm import LSTM
from ndf.policy.outcome import Outcome
from ndf.policy.table import ExampleTable, Visits
from ndf.ranks import Ranks
from ndf.selectors.baselines import online_order
from ndf.selectors.protocol import Context, Probe

CUDA = torch.device("cuda")


@pytest.mark.cuda
def test_the_last_visit_to_a_repeated_example_wins():
    table = ExampleTable((3,), CUDA, classes=2, doubts=True)
    indices, logits = torch.tensor([1, 2, 1, 1], device=CUDA), torch.randn(2, 4, device=CUDA)
    outcome = Outcome.of_logits(logits, torch.zeros_like(indices))
    table.write(Visits(range(1), indices, outcome))
    assert table.visits.tolist() == [0, 3, 1] and torch.equal(table.loss[1:], outcome.loss[[3, 1]])
    assert torch.equal(table.logits[:, 1:], logits[:, [3, 1]])


@pytest.mark.cuda
def test_the_online_sampler_replays_a_window_longer_than_cudnn_allows(monkeypatch):
    monkeypatch.setattr(online_order, "WIDTH", 1)

    class Bank(Probe):
        def feature_bank(self, detailed):
            return torch.ones(2, 1, device=CUDA)

    size = CUDNN_LONGEST // 2 + 1
    context = Context(
        labels=torch.arange(2, device=CUDA), classes=2, batch_size=size, steps=2, seed=0, probe=Bank()
    )
    sampler = online_order.OnlineOrder(context)
    sampler.drawn = [torch.zeros(size, dtype=torch.long, device=CUDA)] * 2
    sampler.logits = [torch.zeros(size, 2, device=CUDA)] * 2
    with torch.no_grad():
        assert len(sampler.replayed()) == 2 * size


@pytest.mark.cuda
def test_the_lstm_stays_in_float32_under_autocast():
    tokens, dtypes = torch.ones(2, 3, dtype=torch.int32), []
    model = LSTM.build(Task(tokens, classes=2, tokens=5), 0).to(CUDA)
    model.lstm.register_forward_hook(lambda _, __, outputs: dtypes.append(outputs[0].dtype))
    with torch.autocast("cuda", torch.bfloat16):
        assert model(tokens.to(CUDA)).dtype == torch.bfloat16 and dtypes == [torch.float32]


@pytest.mark.parametrize("job", ["apply", "search", "own search"])
def test_a_rank_chooses_its_gpu_before_it_puts_anything_there(job, digits, pretend, monkeypatch):
    class Chosen(Exception):
        pass

    def set_device(number):
        raise Chosen(number)

    for name, value in {"WORLD_SIZE": "2", "LOCAL_RANK": "1", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "set_device", set_device)
    own = (lambda: nn.Linear(4, 2), TensorDataset(torch.ones(64, 4), torch.arange(64) % 2))
    start = ndf.apply_policy if job == "apply" else ndf.train_policy
    with pytest.raises(Chosen, match="1"):
        start(*(own if job == "own search" else [digits]), device="cuda", distributed=True)
    assert not pretend.used


@pytest.mark.parametrize(
    ("backends", "made", "sent"),
    [("cpu:gloo,cuda:nccl", "cpu", "cpu"), ("cuda:nccl", "cpu", "cuda"), ("cpu:gloo", "cuda", "cpu")],
)
def test_outcomes_travel_on_a_device_that_the_process_group_serves(
    backends, made, sent, pretend, monkeypatch
):
    """A bare `init_process_group()` names no backend, and on a GPU machine it may serve only CUDA."""

    def all_gather(parts, part):
        assert part.device.type == sent
        parts[:] = [part, part + 2]

    monkeypatch.setattr(dist, "get_backend", lambda: "undefined")
    monkeypatch.setattr(dist, "get_backend_config", lambda: backends)
    monkeypatch.setattr(dist, "all_gather", all_gather)
    whole = Ranks(0, 2).gather(torch.arange(2, device=made), 3)
    assert whole.tolist() == [0, 1, 2] and whole.device.type == made


def test_the_mps_generator_is_seeded_and_then_given_back(monkeypatch):
    generator = torch.Generator().manual_seed(1)
    monkeypatch.setattr(torch.mps, "_get_default_mps_generator", lambda: generator)
    with seeds.borrowed(7, torch.device("mps")):
        assert generator.initial_seed() == 7
    assert generator.initial_seed() == 1
