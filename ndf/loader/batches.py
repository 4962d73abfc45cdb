"""Reading a user's data set, and calling a user's model on what comes out."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map
from torch.utils.data import IterableDataset

from ndf.errors import NdfError

LABEL_KEYS = ("labels", "label", "target", "targets", "y")

Forward = Callable[[nn.Module, Any], tuple[Any, Any]]  # This returns the outputs and the targets.


def size_of(dataset: Any) -> int:
    if isinstance(dataset, torch.utils.data.DataLoader):
        raise NdfError("pass the data set itself, not a DataLoader: loader.dataset")
    if isinstance(dataset, Mapping):
        raise NdfError(f"pass one split of the data set, such as dataset[{next(iter(dataset), 'train')!r}]")
    if is_stream(dataset) or not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise NdfError(
            f"selection picks examples by index, and {type(dataset).__name__} has none; "
            "pass a map-style data set, with __len__ and __getitem__ (or, to ndf.select, an IterableDataset)"
        )
    if not len(dataset):
        raise NdfError("the data set is empty")
    return len(dataset)


def is_stream(dataset: Any) -> bool:
    return isinstance(dataset, IterableDataset)  # Hugging Face's is one too.


def size_if_known(dataset: Any) -> int | None:
    if not is_stream(dataset):
        return size_of(dataset)
    try:
        return len(dataset)
    except TypeError:
        return None


def examples_at(dataset: Any, rows: Sequence[int]) -> list[Any]:
    if getattr(dataset, "__getitems__", None):
        return dataset.__getitems__(rows)
    return [dataset[row] for row in rows]


def to_device(batch: Any, device: torch.device) -> Any:
    """Move every tensor, and anything else with a `to` method, without waiting for the device."""

    def moved(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return leaf.to(device, non_blocking=leaf.is_cpu)
        if hasattr(leaf, "to"):
            return leaf.to(device)
        return to_device(dict(leaf), device) if isinstance(leaf, Mapping) and device.type != "cpu" else leaf

    return tree_map(moved, batch)


def is_classification(outputs: Any, targets: Any) -> bool:
    """Tell whether these are logits [n, classes] and class numbers [n]."""
    if not (isinstance(outputs, Tensor) and isinstance(targets, Tensor)):
        return False
    return (
        outputs.ndim == 2 and outputs.shape[1] > 1 and targets.ndim == 1 and not targets.is_floating_point()
    )


def example_losses(loss: Callable[[Any, Any], Tensor], outputs: Any, targets: Any, size: int) -> Tensor:
    """Call a user's `loss=`, and average it over every axis but the examples'."""
    if (
        isinstance(outputs, Tensor)
        and isinstance(targets, Tensor)
        and {outputs.shape, targets.shape} == {(size,), (size, 1)}
    ):
        targets = targets.view_as(outputs)  # Otherwise they would broadcast to [size, size].
    losses = loss(outputs, targets)
    if not isinstance(losses, Tensor) or losses.shape[:1] != (size,):
        raise NdfError("loss= must give a value for each example, not their mean: use reduction='none'")
    return losses.reshape(size, -1).mean(1)


def device_of(model: nn.Module) -> torch.device:
    return next((tensor.device for tensor in chain(model.parameters(), model.buffers())), torch.device("cpu"))


def _called(model: nn.Module, inputs: Sequence[Any]) -> Any:
    """Inputs nested as in ((a, b), y) are unpacked, unless the model takes them as one argument."""
    if len(inputs) == 1 and isinstance(nested := inputs[0], list | tuple | Mapping):
        names = list(inspect.signature(model.forward).parameters)
        if isinstance(nested, Mapping):
            return model(**nested) if len(names) > 1 or set(names) == set(nested) else model(nested)
        if len(names) >= len(nested):
            inputs = nested
    return model(*inputs)


def usual_forward(model: nn.Module, batch: Any) -> tuple[Any, Any]:
    """A tuple ends in its targets. A dict's other entries go by keyword, unless there is only one."""
    if isinstance(batch, Mapping) and (key := next((name for name in LABEL_KEYS if name in batch), None)):
        inputs = {name: value for name, value in batch.items() if name != key}
        outputs = model(*inputs.values()) if len(inputs) == 1 else model(**inputs)
        return getattr(outputs, "logits", outputs), batch[key]
    if isinstance(batch, list | tuple) and len(batch) > 1:
        outputs = _called(model, batch[:-1])
        return getattr(outputs, "logits", outputs), batch[-1]
    raise NdfError(
        f"a batch must be (inputs, labels), or a dict with one of {', '.join(LABEL_KEYS)}; "
        "for any other, pass forward=lambda model, batch: (outputs, labels)"
    )
