"""The loss of a Hugging Face model is recomputed here, so that it can be split between the examples."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ndf.errors import NdfError

IGNORED = -100


class TaskLoss:
    """This covers sequence and token classification, regression, multi-label and language models."""

    def __init__(self, config: Any) -> None:
        self.config = config
        self.shifted: bool | None = None  # This is true if each position predicts the next position's label.

    def terms(self, outputs: Any, inputs: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        """Return the loss at each position as [rows, positions], and a mask of the labelled positions."""
        if isinstance(outputs, dict) and outputs.get("label_mask") is not None:  # TRL's head gives no logits.
            return -outputs["log_probs"].float(), outputs["label_mask"]
        logits, labels = logits_and_labels(outputs, inputs)
        if logits is not None and labels is not None:
            multi_label = getattr(self.config, "problem_type", "") == "multi_label_classification"
            if logits.ndim == 2 and labels.numel() == logits.numel():
                loss = functional.binary_cross_entropy_with_logits if multi_label else functional.mse_loss
                terms = loss(logits.float(), labels.view_as(logits).float(), reduction="none")
                return terms, torch.ones_like(terms, dtype=torch.bool)
            if labels.ndim == logits.ndim - 1 and not labels.is_floating_point():
                if logits.ndim == 2:
                    terms = functional.cross_entropy(logits.float(), labels.long(), reduction="none")
                    return terms[:, None], labels[:, None] != IGNORED
                if logits.ndim == 3 and labels.shape[1] <= logits.shape[1]:
                    return self._token_terms(logits, labels, outputs, inputs)
        raise NdfError(
            "override example_losses: each example's loss needs `logits` in the output and matching `labels`"
        )

    def _token_terms(
        self, logits: Tensor, labels: Tensor, outputs: Any, inputs: Mapping[str, Any]
    ) -> tuple[Tensor, Tensor]:
        if inputs.get("shift_labels") is not None:
            return _cross_entropies(logits, inputs["shift_labels"])
        if self.shifted is None and (labelled := labels != IGNORED).any():
            same, shifted = (
                reproduces(*_cross_entropies(logits, labels, shift), outputs, inputs)
                for shift in (False, True)
            )
            if same == shifted:
                # The model's loss is absent or does not decide. Labels that copy the inputs need a shift.
                tokens = inputs.get("input_ids", labels[:0])
                copied = tokens.shape == labels.shape and torch.equal(tokens[labelled], labels[labelled])
                shifted = copied and not getattr(self.config, "is_encoder_decoder", False)
            self.shifted = shifted
        return _cross_entropies(logits, labels, bool(self.shifted))


def _cross_entropies(logits: Tensor, labels: Tensor, shift: bool = False) -> tuple[Tensor, Tensor]:
    virtual = logits.shape[1] - labels.shape[1]  # Prompt tuning puts unlabelled tokens before the input.
    labels = functional.pad(labels, (virtual, int(shift)), value=IGNORED)[:, int(shift) :]
    # Going row by row avoids a float32 copy of all the logits, which is large for a language model.
    rows = zip(logits, labels.long(), strict=True)
    terms = [functional.cross_entropy(row.float(), own, reduction="none") for row, own in rows]
    return torch.stack(terms), labels != IGNORED


def reproduces(terms: Tensor, labelled: Tensor, outputs: Any, inputs: Mapping[str, Any]) -> bool:
    """Tell whether the model's own loss is the average of these terms. This waits for the device."""
    if (loss := outputs.get("loss")) is None:
        return False
    total, tolerance = terms.sum().item(), max(1e-4, 2 * torch.finfo(loss.dtype).eps)
    # With gradient accumulation, some models divide by the number of labels in the whole optimiser step.
    counts = (labelled.sum(), inputs.get("num_items_in_batch"))
    return any(
        abs(loss.mean().item() * torch.as_tensor(count).max().item() - total) <= tolerance * total
        for count in counts
        if count is not None
    )


def logits_and_labels(outputs: Any, inputs: Mapping[str, Any]) -> tuple[Tensor | None, Tensor | None]:
    """Return the logits and labels, where there are any. A column of class numbers is made a vector."""
    logits, labels = outputs.get("logits") if isinstance(outputs, dict) else None, inputs.get("labels")
    if not (isinstance(logits, Tensor) and isinstance(labels, Tensor)):
        return None, None
    column = logits.ndim == 2 and labels.shape == (len(logits), 1)
    return logits, (labels[:, 0] if column else labels).to(logits.device)
