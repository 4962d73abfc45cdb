"""Checking what a user's loop reports about a batch."""

from typing import Any

import torch
from torch import Tensor

from ndf.errors import NdfError
from ndf.selection.selector import NO_LABEL, with_rivals

LOSSES = "one loss for each example, from reduction='none' and a mean over any other dimensions"


def per_example(outputs: Any, labels: Any, size: int) -> Tensor:
    """[size, 3]: loss, rival loss, and class or NO_LABEL. It stays on its device, so nothing waits."""
    if not isinstance(outputs, Tensor):
        raise NdfError(f"observe takes a tensor of logits or of {LOSSES}; it got a {type(outputs).__name__}")
    outputs, shape = outputs.detach().float(), tuple(outputs.shape)
    if outputs.ndim == 0:
        raise NdfError(
            f"observe got a single number, such as a mean loss; pass logits and labels, or {LOSSES}"
        )
    if shape[0] != size:
        raise NdfError(
            f"observe got shape {shape} for a batch of {size}; it needs one row for each example, in order"
        )
    if labels is None:
        if outputs.numel() != size:
            raise NdfError(
                f"observe got shape {shape} and no labels; pass logits with their labels, or {LOSSES}"
            )
        losses = outputs.reshape(size)
        return torch.stack([*with_rivals(losses, None), torch.full_like(losses, NO_LABEL)], 1)
    if outputs.ndim != 2 or shape[1] < 2:
        raise NdfError(
            f"with labels, observe needs logits of shape ({size}, classes), not {shape}; "
            f"for any other task, leave out the labels and pass {LOSSES}"
        )
    if not isinstance(labels, Tensor):
        raise NdfError(f"observe takes labels as a tensor of class numbers; it got a {type(labels).__name__}")
    labels = labels.detach().to(outputs.device)
    if labels.shape == shape and torch.allclose(labels.sum(1).float(), torch.ones(()).to(outputs), atol=0.02):
        labels = labels.argmax(1)
    if labels.shape != (size,) or labels.is_floating_point():
        raise NdfError(
            f"observe needs labels as {size} whole class numbers, not {labels.dtype} of shape "
            f"{tuple(labels.shape)}; for any other task, leave out the labels and pass {LOSSES}"
        )
    labels = labels.long()
    return torch.stack([*with_rivals(outputs, labels), labels], 1)
