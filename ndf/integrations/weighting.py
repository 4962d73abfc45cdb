"""Loss weights are applied here to a loss that other code computes.

Scaling the gradient of each example's logits gives the same parameter gradients as scaling its loss. It
needs no knowledge of how the loss is defined, averaged or scaled, and it never waits for the device.
"""

from typing import Any

import torch
from torch import Tensor

from ndf.errors import NdfError
from ndf.loader.loop import Batches
from ndf.ranks import Ranks


class Weighting:
    """This observes one batch, holds its loss weights, and records whether they reached a gradient.

    A learned policy sets no weights until it is promised that they will be applied. Its first batch is
    therefore a trial with weights of one, and the promise is made only if those reach a gradient.
    """

    def __init__(self, batches: Batches, outputs: Tensor, labels: Tensor | None = None) -> None:
        self.batches, self.weights = batches, batches.observe(outputs, labels)
        self.trial = batches.step == 1 and batches.weights_are_optional and self.weights is None
        if self.trial:
            self.weights = torch.ones(batches.batch_size, dtype=torch.float32, device=outputs.device)
        self.applied = self.weights is None

    def finish(self, advice: str) -> None:
        """Call this after the backward pass. `advice` tells the user how to let the weights through."""
        if self.trial and all(Ranks.current().collect(self.applied)):
            self.batches.use_weights()
        if not (self.applied or self.batches.weights_are_optional):
            raise NdfError(f"the policy's loss weights cannot be applied: {advice}")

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
