"""Loss weights are applied here to a loss that other code computes.

Scaling the gradient of each example's logits gives the same parameter gradients as scaling its loss. It
needs no knowledge of how the loss is defined, averaged or scaled, and it never waits for the device.
"""

from typing import Any

from torch import Tensor


class Weighting:
    """This holds one batch's loss weights, if it has any, and records whether they reached a gradient."""

    def __init__(self, weights: Tensor | None) -> None:
        self.weights = weights
        self.applied = weights is None

    def attach(self, outputs: Any) -> None:
        """Weight the gradient of logits or per-example losses whose leading dimensions match the weights."""
        weights = self.weights
        if weights is None or not isinstance(outputs, Tensor):
            return
        if outputs.shape[: weights.ndim] != weights.shape:
            return
        node: Any = outputs.grad_fn
        index, shape = outputs.output_nr, weights.shape + (1,) * (outputs.ndim - weights.ndim)
        # Mixed precision returns a float32 copy of the logits, but the loss may come from the original.
        while node is not None and node.name() == "ToCopyBackward0":
            node, index = node.next_functions[0]

        def scale(gradients: tuple[Tensor | None, ...]) -> tuple[Tensor | None, ...]:
            if (gradient := gradients[index]) is None:
                return gradients
            self.applied = True
            scaled = (gradient * weights.to(gradient.device).view(shape)).to(gradient.dtype)
            return (*gradients[:index], scaled, *gradients[index + 1 :])

        if node is not None:
            node.register_prehook(scale)
