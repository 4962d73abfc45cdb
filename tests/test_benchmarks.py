import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import ndf
from ndf.data.dataset import Split
from ndf.devices import threads
from ndf.learners.learner import PROXY_SGD, Proxy
from ndf.search.batched import run_batched
from ndf.search.population import ProxyTask


@pytest.fixture(autouse=True)
def importable(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ndf.report.page.Page.plot", lambda *_: None)


def noisy_task(seed):
    """Four clusters, with 40% of the training labels wrong."""
    random = torch.Generator().manual_seed(seed)
    labels = torch.randint(4, (756,), generator=random)
    inputs = 3 * torch.eye(15)[labels] + torch.randn(756, 15, generator=random)
    shifts = (torch.rand(256, generator=random) < 0.4) * torch.randint(1, 4, (256,), generator=random)
    return ProxyTask(
        train=Split(inputs[:256], (labels[:256] + shifts) % 4),
        dev=Split(inputs[256:], labels[256:]),
        classes=4,
        proxy=Proxy(recipe=replace(PROXY_SGD, epochs=6, batch_size=64), hidden=16),
    )


@pytest.fixture
def learn(monkeypatch):
    """Run `pipelines/general.py` in short rounds of small, made-up tasks."""
    from pipelines import general, tasks

    def draw_task(sources, seed, *_):
        return tasks.Drawn(noisy_task(seed), "clusters", noisy=True, imbalanced=False, weighted=False)

    small = {
        "load_sources": dict,
        "draw_task": draw_task,
        "ROUND": 4,
        "SAVE_EVERY": 4,
        "FIT_STEPS": 20,
        "FIT_DRAWS": 8,
    }
    for name, value in small.items():
        monkeypatch.setattr(general, name, value)

    def learn(name, count, folder, *more):
        options = ["--tasks", str(count), "--folder", folder, "--workers", "1", "--device", "cpu", *more]
        monkeypatch.setattr(sys, "argv", ["general.py", name, *options])
        with threads(1):
            general.main()
        (path,) = Path(folder).glob(f"*-{count}.safetensors")
        return ndf.load_policy(path)

    return learn


@pytest.mark.parametrize("name", ["general", "general-losses"])
def test_an_interrupted_general_search_resumes_to_the_same_weights(name, learn, monkeypatch):
    from pipelines import general

    def interrupt(search):
        raise KeyboardInterrupt

    whole = learn(name, 8, "whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(general.Search, "report", interrupt)  # The report follows each save.
        learn(name, 8, "parts")
    assert len(general.Search(name, Path("parts", f"{name}.ndf")).history) == 4
    assert learn(name, 8, "parts").weights.equal(whole.weights)
    assert not whole.weights.equal(general.blank(name).weights)


def test_the_general_search_lowers_the_dev_error_and_reversed_rewards_raise_it(learn, monkeypatch):
    """One search on shuffled rewards is a random walk, which may also lower it, so it is no control."""
    from pipelines import general

    def dev_error(policy):
        outcomes = [
            next(run_batched(noisy_task(seed), policy, 2, seed, weighted=False)) for seed in range(12)
        ]
        return torch.stack([each.margin < 0 for each in outcomes]).float().mean().item()

    blank = dev_error(general.blank("general"))
    learned = dev_error(learn("general", 32, "learned"))
    assert not learn("general", 4, "shuffled", "--shuffled").weights.equal(learn("general", 4, "few").weights)
    monkeypatch.setattr(general, "reward", lambda *given, reward=general.reward: -reward(*given))
    assert learned < 0.85 * blank and dev_error(learn("general", 16, "reversed")) > 1.3 * blank


def test_the_gate_keeps_the_scores_where_they_pay_and_flattens_them_elsewhere(monkeypatch):
    from pipelines import gate, general

    monkeypatch.setattr(gate, "FIT_STEPS", 300)
    monkeypatch.setattr(gate, "FIT_DRAWS", 32)
    random, policy = torch.Generator().manual_seed(0), general.blank("general")
    policy.matrices()[3][:, -1].normal_(0, 0.5, generator=random)
    run = torch.randn(300, len(policy.run_features) + 1, generator=random)
    examples = torch.randn(300, policy.example_width + 1, 16, generator=random)
    run[:, 0], run[:, -1], examples[:, -1] = run[:, 0].sign(), 1, 1
    with threads(1):
        gated = gate.gated(policy, {"examples": examples, "run": run, "reward": 0.1 * run[:, 0]})
    kept = gated.outputs(examples, run)[:, 0].std(1) / policy.outputs(examples, run)[:, 0].std(1)
    assert kept[run[:, 0] > 0].mean() > 0.85 and kept[run[:, 0] < 0].mean() < 0.25


def test_the_gate_plays_only_the_tasks_that_it_has_not_played(monkeypatch, capsys):
    from pipelines import gate, tasks

    def draw(sources, seed):
        return tasks.Drawn(noisy_task(seed), "clusters", noisy=True, imbalanced=False, weighted=False)

    small = {
        "load_sources": dict,
        "draw_task": draw,
        "draw_large_task": draw,
        "FIT_STEPS": 2,
        "GATE_STEPS": 2,
    }
    for name, value in small.items():
        monkeypatch.setattr(gate, name, value)
    start = Path(ndf.__file__).parent / "pretrained" / "general.safetensors"
    for count, out in ((3, "whole"), (2, "parts"), (3, "parts"), (3, "parts")):
        monkeypatch.setattr(
            sys, "argv", ["gate.py", str(start), out, "--tasks", str(count), "--workers", "1"]
        )
        with threads(1):
            gate.main()
    assert capsys.readouterr().out.count("Played") == 3
    assert ndf.load_policy("parts").weights.equal(ndf.load_policy("whole").weights)
