"""The loop against a stock DataLoader loop."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, repeat
from statistics import median
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import transforms

import ndf
from benchmarks.common import load, record
from ndf.data.dataset import Data
from ndf.learners.learner import Pixels
from ndf.selectors.methods import UNIFORM, Method
from ndf.selectors.protocol import Batch, Context, Selector
from ndf.devices import clock
from ndf.training.loop import Training
from ndf.training.setup import Setup, make_setup

ROUNDS = 3
THROUGHPUT = {  # learner: its data, and the steps in a timed round
    "mlp": ("mnist", 100),
    "convnet": ("cifar10", 20),
    "resnet32": ("cifar10", 6),
    "resnet18": ("cifar10", 3),
    "lstm": ("imdb", 40),
}
OVERHEAD = {"mlp": ("mnist", 60_000), "convnet": ("cifar10", 3000), "lstm": ("imdb", 4000)}  # data, examples


class Images(Dataset[tuple[Tensor, int]]):
    """As torchvision's own data sets: a PIL image, then per-example transforms."""

    def __init__(self, data: Data, setup: Setup) -> None:
        self.data, recipe = data, setup.recipe
        side = data.train.inputs.shape[1]
        crop = [transforms.RandomCrop(side, recipe.shift)] if recipe.shift else []
        flip = [transforms.RandomHorizontalFlip()] if recipe.flip else []
        self.transform = transforms.Compose(
            [*crop, *flip, transforms.ToTensor(), transforms.Normalize(0.5, 0.25)]
        )

    def __len__(self) -> int:
        return len(self.data.train)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        image = self.data.encoder.show(self.data.train.inputs[row])
        return self.transform(image), int(self.data.train.labels[row])


def stock_loop(data: Data, setup: Setup, workers: int, policy: str | None = None) -> Callable[[int], None]:
    """The same network in float32, with an ordinary optimiser, and a DataLoader or `ndf.select`."""
    model, recipe = setup.learner.build(setup.task, 0).to(setup.device), setup.recipe
    for parent in model.modules():
        for name, child in parent.named_children():
            if isinstance(child, Pixels):
                setattr(parent, name, nn.Identity())
    text = data.encoder.kind == "text"
    dataset = TensorDataset(data.train.inputs.long(), data.train.labels) if text else Images(data, setup)
    options: dict[str, Any] = {
        "num_workers": workers,
        "pin_memory": setup.device.type == "cuda",
        "drop_last": True,
    }
    if policy:
        loader: Any = ndf.select(dataset, policy, batch_size=recipe.batch_size, epochs=8, **options)
    else:
        loader = DataLoader(dataset, recipe.batch_size, shuffle=True, **options)
    batches: Iterator[Any] = chain.from_iterable(repeat(loader))
    parameters = model.parameters()
    optimizer = (
        torch.optim.AdamW(parameters) if text else torch.optim.SGD(parameters, 0.01, 0.9, nesterov=True)
    )

    def train(steps: int) -> None:
        for _ in range(steps):
            inputs, labels = (part.to(setup.device, non_blocking=True) for part in next(batches))
            optimizer.zero_grad()
            logits = model(inputs)
            if policy:
                loader.observe(logits, labels)
            nn.functional.cross_entropy(logits, labels).backward()
            optimizer.step()

    return train


def our_loop(data: Data, setup: Setup) -> Callable[[int], None]:
    training = Training(setup, data.train, UNIFORM, seed=0, steps=10**6)
    return lambda steps: training.run_to(training.step + steps)


def throughput(
    data: Data, setup: Setup, steps: int, workers: Sequence[int] = (0, 2), compiled: bool = False
) -> dict[str, Any]:
    loops = {
        "ours": our_loop(data, setup),
        **({"ours, compiled": our_loop(data, replace(setup, compile=True))} if compiled else {}),
        **{f"stock, {count} workers": stock_loop(data, setup, count) for count in workers},
    }
    rates: dict[str, list[float]] = {name: [] for name in loops}
    for train in loops.values():
        train(max(2, steps // 10))
    for _ in range(ROUNDS):  # interleaved, so that drift in the machine's speed touches each loop alike
        for name, train in loops.items():
            start = clock(setup.device)
            train(steps)
            rates[name].append(steps * setup.recipe.batch_size / (clock(setup.device) - start))
    return {"learner": setup.learner.name, "examples_per_second": rates}


class Timed(Selector):
    def __init__(self, context: Context, method: Method) -> None:
        start = time.perf_counter()
        self.context, self.inner = context, method(context)
        self.seconds = time.perf_counter() - start

    def batch(self, step: int) -> Batch:
        start = time.perf_counter()
        batch = self.inner.batch(step)
        self.seconds += time.perf_counter() - start
        return batch

    def observe(self, step: int, indices: Tensor, logits: Tensor) -> None:
        start = time.perf_counter()
        self.inner.observe(step, indices, logits)
        self.seconds += time.perf_counter() - start


def overhead(learner: str, method: Method) -> dict[str, Any]:
    """Time inside the selector, ledger included, as a share of the rest of a four-epoch run."""
    work, size = OVERHEAD[learner]
    data = load(work)
    setup = make_setup(data, learner=learner, epochs=4, device="cpu")
    assert method.learned, "a policy that keeps everything has no cost to measure"
    shares = []
    for seed in range(ROUNDS):
        train = data.train.sample(size, seed)
        training = Training(setup, train, lambda c: Timed(c, method), seed=seed, keep_ledger=True)
        training.run_to(training.steps)
        assert isinstance(training.selector, Timed)
        shares.append(training.selector.seconds / (training.seconds - training.selector.seconds))
    return {"learner": learner, "examples": size, "shares": shares}


if __name__ == "__main__":
    result = {
        "throughput": [
            throughput(load(work), make_setup(load(work), learner=learner, device="cpu"), steps)
            for learner, (work, steps) in THROUGHPUT.items()
        ],
    }
    record("speed", {"threads": torch.get_num_threads(), **result})
    for row in result["throughput"]:
        print(
            row["learner"], {name: round(median(rates)) for name, rates in row["examples_per_second"].items()}
        )
