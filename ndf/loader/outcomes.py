"""Reading what a user's loop reports about a batch, without waiting for the device."""

from typing import Any

import torch
from torch import Tensor

from ndf.errors import NdfError
from ndf.loader.batches import is_classification
from ndf.policy.outcome import NO_LABEL, Outcome

LOSSES = "one loss for each example, from reduction='none' and a mean over any other dimensions"
OTHER_TASKS = f"for any other task, leave out the labels and pass {LOSSES}"
IGNORED = -100  # PyTorch's default ignore_index

# Mistakes that only the values show. They travel in place of the label, so that nothing waits for them.
OUT_OF_RANGE, NOT_SOFT, BARE_LOGIT = -2, -3, -4
MISTAKES = {
    OUT_OF_RANGE: "observe got a label out of range: labels count from 0 to one less than the number of "
    f"logits (0 or 1 for a single logit), and {IGNORED} marks an example with none; {OTHER_TASKS}",
    NOT_SOFT: f"observe needs whole class numbers, or soft labels whose rows add up to 1; {OTHER_TASKS}",
    BARE_LOGIT: "observe got a column with negative values and no labels; pass a binary logit together "
    "with its labels, or flatten the column if it does hold losses",
}


def read_report(outputs: Any, labels: Any, size: int) -> Outcome:
    """Check the shapes and types at once. A mistake in the values is marked for `require_valid`."""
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
        losses = outputs.reshape(size).nan_to_num(torch.nan, torch.nan, torch.nan)
        marks = torch.where((losses < 0) & (outputs.ndim > 1), BARE_LOGIT, NO_LABEL)
        return Outcome.of_losses(losses)._replace(label=marks)
    if outputs.ndim > 2:
        raise NdfError(
            f"with labels, observe needs logits of shape ({size}, classes), not {shape}; {OTHER_TASKS}"
        )
    if is_usual(outputs, labels, size):
        return Outcome.of_logits(outputs.T, labels.clone())
    logits = _as_logits(outputs.reshape(size, -1))
    labels = _class_numbers(labels, logits, binary=outputs.numel() == size)
    loss, other, *_ = Outcome.of_logits(logits.T, labels.clamp(min=0))
    unlabelled = labels < 0
    return Outcome(
        loss.masked_fill_(unlabelled, torch.nan), other.masked_fill_(unlabelled, torch.nan), labels
    )


def mean_loss(outputs: Tensor, labels: Tensor | None, weights: Tensor | None) -> Tensor:
    """Average the cross-entropies of logits, or the given losses, once `read_report` has accepted them."""
    count: Tensor | int = len(outputs)
    if labels is None:
        losses = outputs.flatten()
    else:
        outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
        logits, labels = _two_or_more(outputs.reshape(len(outputs), -1)), labels.to(outputs.device)
        # Rows that add up to 1 are surely from a softmax. A single column could be either, so it is a logit.
        unlike_softmax = ((outputs < 0).any() | ((logits.sum(1) - 1).abs() > 0.01).any()) | (
            outputs.numel() == len(outputs)
        )
        logits = torch.where(unlike_softmax, logits, logits.clamp(min=1e-12).log())
        if labels.shape == logits.shape:
            targets = labels.to(logits)
        elif labels.is_floating_point():
            labelled = labels.flatten() != IGNORED
            targets = torch.stack([1 - labels.flatten(), labels.flatten()], 1).to(logits) * labelled[:, None]
            count = labelled.sum().clamp(min=1)
        else:
            targets = labels.flatten().long()
            count = (targets != IGNORED).sum().clamp(min=1)
        losses = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
    return (losses if weights is None else losses * weights).sum() / count


def usual_loss(logits: Tensor, labels: Tensor, weights: Tensor | None) -> Tensor:
    """This is `mean_loss` for a report that `is_usual`, in a tenth of the operations."""
    if logits.itemsize < 4:
        logits = logits.float()
    if weights is None:
        return torch.nn.functional.cross_entropy(logits, labels)
    return (torch.nn.functional.cross_entropy(logits, labels, reduction="none") * weights).mean()


def require_valid(labels: Tensor) -> None:
    """This waits for the labels' device."""
    if (mark := int(labels.min())) in MISTAKES:
        raise NdfError(MISTAKES[mark])


def is_usual(outputs: Any, labels: Any, size: int) -> bool:
    """On a CPU it is free to look at the values, so logits with valid class numbers can skip the masking."""
    if not (is_classification(outputs, labels) and outputs.is_cpu and labels.is_cpu):
        return False
    if labels.dtype != torch.long or not labels.shape[0] == outputs.shape[0] == size:
        return False
    least, most = labels.aminmax()
    return least.item() >= 0 and most.item() < outputs.shape[1] and outputs.detach().min().item() < 0


def _two_or_more(logits: Tensor) -> Tensor:
    """A binary model's single logit is that of class 1 against a logit of 0 for class 0."""
    return torch.nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits


def _as_logits(outputs: Tensor) -> Tensor:
    """Outputs that all lie from 0 to 1 are taken for probabilities, from a softmax or from sigmoids.

    Untrained logits can look like that too. It does no harm here, where they say little anyway.
    """
    chances = torch.cat([1 - outputs, outputs], 1) if outputs.shape[1] == 1 else outputs
    outside = (outputs * (1 - outputs) < 0).any()
    return torch.where(outside, _two_or_more(outputs), chances.clamp(min=1e-12).log())


def _class_numbers(labels: Any, logits: Tensor, binary: bool) -> Tensor:
    if not isinstance(labels, Tensor):
        raise NdfError(f"observe takes labels as a tensor of class numbers; it got a {type(labels).__name__}")
    size, classes = logits.shape
    labels = labels.detach().to(logits.device, non_blocking=labels.is_cpu)
    if labels.shape == logits.shape:
        return torch.where((labels.sum(1) - 1).abs() <= 0.02, labels.max(1).indices, NOT_SOFT)
    if labels.shape not in ((size,), (size, 1)) or (labels.is_floating_point() and not binary):
        raise NdfError(
            f"observe needs labels as {size} whole class numbers, not {labels.dtype} of shape "
            f"{tuple(labels.shape)}; {OTHER_TASKS}"
        )
    labels = labels.reshape(size)
    labels = labels if labels.is_floating_point() else labels.long()
    fits = (labels >= 0) & (labels <= classes - 1)
    return torch.where(fits, labels.round().long(), torch.where(labels == IGNORED, NO_LABEL, OUT_OF_RANGE))
