"""What selection costs: an ordering in our loop, `ndf.select` in a stock one, and both as the data grows."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from typing import Any

import torch

import ndf
from benchmarks import speed
from benchmarks.common import kept, load, policy, record
from ndf.data.dataset import Data, Split
from ndf.search.arena import Arena
from ndf.search.episodes import Rules, Trial, train_size
from ndf.search.start import first_policy
from ndf.selectors.methods import Method, find_method
from ndf.devices import clock, threads
from ndf.training.loop import Training
from ndf.training.setup import Setup, make_setup
from ndf.training.workers import Workers

SIZES = (2_000_000, 20_000_000)
BATCH = 1024


def full_ordering(setup: Setup) -> Method:
    """`general` as stage one widens it, so that the feature bank and the history summary are paid for."""
    return Method("order", first_policy(find_method("general").policy, setup, "order", "remembered"))


def ordering_step(size: int) -> list[float]:
    """Microseconds in the selector for each step of 128, over two epochs of MNIST's images repeated."""
    data = load("mnist")
    setup = make_setup(data, learner="mlp-small", epochs=2, batch_size=128, device="cpu")
    train, method, costs = data.train.take(torch.arange(size) % len(data.train)), full_ordering(setup), []
    for seed in range(speed.ROUNDS):
        training = Training(setup, train, lambda context: speed.Timed(context, method), seed=seed)
        training.run_to(training.steps)
        assert isinstance(training.selector, speed.Timed)
        costs.append(1e6 * training.selector.seconds / training.steps)
    return costs


def select_in_a_stock_loop(workers: int) -> dict[str, Any]:
    """The two loops take turns, a step each, so that drift touches them alike."""
    data = load("cifar10")
    setup = make_setup(data, device="cpu")
    loops = [speed.stock_loop(data, setup, workers, spec) for spec in (None, "general")]
    seconds = torch.zeros(1 + speed.ROUNDS, 2)
    for block, steps in enumerate([4, *[64] * speed.ROUNDS]):
        for step in range(steps):
            for which in (0, 1) if step % 2 else (1, 0):
                start = time.perf_counter()
                loops[which](1)
                seconds[block, which] += (time.perf_counter() - start) / steps
    return {"workers": workers, "stock": seconds[1:, 0].tolist(), "select": seconds[1:, 1].tolist()}


class Rows:
    """A data set that costs nothing to read."""

    def __init__(self, size: int) -> None:
        self.size = size

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, row: int) -> int:
        return row

    def __getitems__(self, rows: list[int]) -> list[int]:
        return rows


def _select_at_size(spec: str, size: int) -> dict[str, Any]:
    torch.set_num_threads(1)
    logits = 2 * torch.randn(64, BATCH, 10, generator=torch.Generator().manual_seed(0)) + 7 * torch.eye(10)[0]
    labels = torch.zeros(BATCH, dtype=torch.long)

    def run(rows: int) -> float:
        batches = ndf.select(Rows(rows), spec, batch_size=BATCH, epochs=2, collate_fn=len)
        for _ in range(2):
            start = time.perf_counter()
            for _ in batches:
                batches.observe(logits[batches.step % 64], labels)
        return 1e6 * (time.perf_counter() - start) / len(batches)

    run(50_000)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    microseconds = run(size)
    grown = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    return {"examples": size, "microseconds": microseconds, "bytes": grown / size}


def select_at_size(spec: str, size: int) -> dict[str, Any]:
    """In a new process, for its peak memory. A forked one starts its peak anew."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as process:
        return process.submit(_select_at_size, spec, size).result()


def episodes_a_second(data: Data, real: Setup, subset: int, count: int = 16) -> dict[str, Any]:
    sample: Split = data.train.sample(subset, 0).to(real.device)
    rules = Rules(setup=real.proxy(train_size(len(sample))), reward="gain", checks=4, discount=0.99)
    trials = [Trial(find_method("general").policy, seed) for seed in range(count)]
    rates = {}
    for name, together in (("alone", 1), ("together", count)):
        arena = Arena(Workers(1, sample), rules, together=together)
        replace(arena, rules=replace(rules, setup=rules.setup.changed(epochs=0.1))).play(trials[:together])
        start = clock(real.device)
        arena.play(trials)
        rates[name] = count / (clock(real.device) - start)
    return {"learner": rules.setup.learner.name, "data": data.name, "subset": len(sample), **rates}


def cohorts(work: str) -> dict[str, Any]:
    real = make_setup(data := load(work), epochs=2, device="cpu")
    return episodes_a_second(data, real, real.learner.subset)


def shares(learner: str, filter_file: str) -> dict[str, Any]:
    methods = {
        "filter": find_method(filter_file),
        "general": find_method("general"),
        "history": full_ordering(make_setup(load("digits"), device="cpu")),
    }
    return {name: speed.overhead(learner, method) for name, method in methods.items()}


if __name__ == "__main__":
    policies = {"filter": str(policy("mnist", "filter")), "ordering": "general"}
    result = {
        "shares": [kept(f"shares-{name}", shares, name, policies["filter"]) for name in speed.OVERHEAD],
        "select": [kept(f"select-{workers}", select_in_a_stock_loop, workers) for workers in (0, 2)],
    }
    with threads(1):
        result["ordering_step"] = [
            {"examples": size, "microseconds": kept(f"ordering-step-{size}", ordering_step, size)}
            for size in (50_000, 500_000)
        ]
    result["size"] = [
        {"policy": name, **kept(f"size-{name}-{size}", select_at_size, spec, size)}
        for name, spec in policies.items()
        for size in SIZES
    ]
    result["cohorts"] = [
        kept(f"cohorts-{work}", cohorts, work) for work in ("mnist", "cifar10", "imdb", "adult", "digits")
    ]
    record("costs", result)
