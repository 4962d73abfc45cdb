"""A user's model, data set, optimiser, loss and metric, dressed as a learner for the one training loop.

The loop's "inputs" are row numbers, and the network looks the examples up.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from ndf import seeds
from ndf.data.dataset import Split
from ndf.errors import NdfError, require_positive
from ndf.learners.learner import Learner, Recipe, Task
from ndf.selection import batches
from ndf.selection.evaluating import evaluating
from ndf.selection.reader import Reader
from ndf.training.devices import find_device
from ndf.training.setup import Setup

EPISODES, SUBSET, BATCH_SIZE, EPOCHS, RATE = 96, 4000, 64, 4, 1e-3
CHUNK = 256


class Examples:
    """A subset, read once. Tensors of one shape are stacked ahead, which spares episodes the collating."""

    def __init__(self, examples: list[Any], collate: Callable[[list[Any]], Any] | None) -> None:
        self.examples, self.collate, self.stacked = examples, collate or default_collate, None
        if collate is None:
            try:
                stacked = default_collate(examples)
            except (RuntimeError, TypeError) as error:
                raise NdfError(f"the examples do not stack into a batch; pass collate_fn ({error})") from None
            if isinstance(examples[0], Mapping) and any(_is_numbers(value) for value in examples[0].values()):
                raise NdfError(
                    "the examples hold lists, not tensors; use with_format('torch'), or collate_fn"
                )
            if _only_tensors(stacked):
                self.examples, self.stacked = [], stacked

    def batch(self, rows: Tensor, device: torch.device) -> Any:
        if self.stacked is None:
            batch = self.collate([self.examples[row] for row in rows.tolist()])
        else:
            batch = batches.mapped(lambda tensor: tensor[rows.to(tensor.device)], self.stacked)
        return batches.mapped(lambda tensor: tensor.to(device), batch)


def _is_numbers(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], int | float | list)


def _only_tensors(batch: Any) -> bool:
    parts = batch.values() if isinstance(batch, dict) else batch if isinstance(batch, list | tuple) else None
    return isinstance(batch, Tensor) if parts is None else all(map(_only_tensors, parts))


@dataclass(frozen=True, kw_only=True)
class OwnModel:
    make_model: Callable[[], nn.Module]
    dataset: Any
    optimizer: Callable[[Iterable[Tensor]], torch.optim.Optimizer] | None
    loss: Callable[[Any, Any], Tensor] | None
    metric: Callable[[Any, Any], Any] | None
    collate_fn: Callable[[list[Any]], Any] | None
    forward: batches.Forward | None


class Network(nn.Module):
    def __init__(
        self,
        task: Task,
        make_model: Callable[[], nn.Module],
        examples: Examples,
        forward: batches.Forward,
        loss: Callable[[Any, Any], Tensor] | None,
    ) -> None:
        super().__init__()
        self.model, self.parts = make_model().train(), (examples, forward, loss)  # a tuple is not a submodule

    def outputs_and_targets(self, rows: Tensor) -> tuple[Any, Any]:
        examples, forward, _ = self.parts
        return forward(self.model, examples.batch(rows, rows.device))

    def forward(self, rows: Tensor) -> Tensor:
        outputs, targets = self.outputs_and_targets(rows)
        loss = self.parts[2]
        return outputs if loss is None else batches.example_losses(loss, outputs, targets, len(rows))


def _measure(metric: Callable[[Any, Any], Any] | None, network: Any, rows: Tensor) -> float:
    """The user's metric over all of `rows` at once; without one, the negative mean loss."""
    parts = rows.to(batches.device_of(network)).split(CHUNK)
    with evaluating(network):
        if metric is None:
            return -float(torch.cat([*map(network, parts)]).mean())
        outputs, targets = zip(*map(network.outputs_and_targets, parts), strict=True)
        if all(isinstance(each, Tensor) and each.shape[1:] == outputs[0].shape[1:] for each in outputs):
            return float(metric(torch.cat(outputs).cpu(), torch.cat(targets).cpu()))
        return sum(
            float(metric(o, t)) * len(p) for o, t, p in zip(outputs, targets, parts, strict=True)
        ) / len(rows)


def _accuracy(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs.argmax(1) == targets).float().mean()


def _is_plain_cross_entropy(loss: Any) -> bool:
    if type(loss) is nn.CrossEntropyLoss:
        return loss.weight is None and not loss.label_smoothing
    return loss is None or loss is nn.functional.cross_entropy


def dressed(
    own: OwnModel,
    subset: int | None,
    epochs: float | None,
    lr: float | None,
    batch_size: int | None,
    seed: int,
    device: str,
) -> tuple[Setup, Split, dict[str, Any]]:
    """The setup, a random subset, and a description of the data."""
    require_positive(epochs=epochs, lr=lr, batch_size=batch_size)
    if isinstance(own.make_model, nn.Module):
        raise NdfError(
            "each episode needs a new model, so pass the function that makes one, such as lambda: Net()"
        )
    if own.optimizer is not None and (lr is not None or not callable(own.optimizer)):
        raise NdfError(
            "optimizer is a function that sets its own rate, such as lambda parameters: SGD(parameters, 0.1)"
        )
    size, place = batches.size_of(own.dataset), find_device(device)
    chosen = torch.randperm(size, generator=seeds.generator(seed, "subset"))[: subset or SUBSET].sort().values
    with Reader.borrowed_randomness(seeds.derive(seed, "reading")):
        examples = Examples(batches.examples_at(own.dataset, chosen.tolist()), own.collate_fn)
    rows, forward = torch.arange(len(chosen)), own.forward or batches.usual_forward
    make = partial(Network, make_model=own.make_model, examples=examples, forward=forward)
    with seeds.borrowed(0):
        probe = make(Task(rows, 2, 0), loss=own.loss).to(place)
        if any(weights.requires_grad for weights in {*probe.parameters()} & {*own.make_model().parameters()}):
            raise NdfError(
                "make_model returned the same weights twice, which episodes would train; return a deep copy"
            )
    with evaluating(probe):
        read = [probe.outputs_and_targets(part) for part in rows[:2].to(place).split(2)]
        classifier = batches.is_classification(*read[0])
        if classifier:
            read += [probe.outputs_and_targets(part) for part in rows[2:].to(place).split(CHUNK)]
        elif own.loss is None:
            raise NdfError(
                "without loss=, the model must give logits [n, classes] for whole-number labels [n]"
            )
        if not (plain := classifier and _is_plain_cross_entropy(own.loss)):
            probe(rows[:2].to(place))  # tries the loss
    classes = read[0][0].shape[1] if classifier else 2
    labels = (
        torch.cat([targets for _, targets in read]).long().cpu() if classifier else torch.zeros_like(rows)
    )
    if not 0 <= labels.min() <= labels.max() < classes:
        raise NdfError(
            f"the labels run from {labels.min()} to {labels.max()}, but the model gives {classes} logits"
        )
    metric = own.metric or (_accuracy if classifier and not plain else None)
    rate = own.optimizer(probe.parameters()).param_groups[0]["lr"] if own.optimizer else lr or RATE
    recipe = Recipe(
        optimizer="adamw",
        lr=float(rate),
        batch_size=batch_size or BATCH_SIZE,
        epochs=epochs or EPOCHS,
        warmup=0.1,
    )
    learner = Learner(
        name=type(probe.model).__name__,
        reads="own",
        network=partial(make, loss=None if plain else own.loss),
        tuned=recipe,
        paper=recipe,
        as_given=True,
        episodes=EPISODES,
        stackable=False,
        optimizer=own.optimizer,
        gives_losses=not plain,
        metric=None if plain and metric is None else partial(_measure, metric),
    )
    setup = Setup(learner=learner, style="own", recipe=recipe, task=Task(rows[:1], classes, 0), device=place)
    about = {"name": type(own.dataset).__name__, "examples": size, "classes": classes if classifier else None}
    return (
        setup,
        Split(rows, labels),
        about | {"label_noise": 0.0, "labels": None, "content_fingerprint": _fingerprint(examples, rows)},
    )


def _fingerprint(examples: Examples, rows: Sequence[int] | Tensor) -> str:
    content = hashlib.sha256()

    def absorb(tensor: Tensor) -> Tensor:
        content.update(tensor.detach().contiguous().flatten().view(torch.uint8).numpy().data)
        return tensor

    with Reader.borrowed_randomness(0):
        for part in torch.as_tensor(rows).split(CHUNK):
            batches.mapped(absorb, examples.batch(part, seeds.CPU))
    return content.hexdigest()[:20]
