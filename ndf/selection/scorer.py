"""The fresh signal in a user's loop: load candidates, and pass them through the user's model."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ndf.errors import NdfError
from ndf.selection import batches
from ndf.selection.evaluating import evaluating
from ndf.selection.outcomes import per_example
from ndf.selection.reader import Reader


class Scorer:
    def __init__(
        self,
        reader: Reader,
        model: nn.Module,
        forward: batches.Forward,
        loss: Callable[[Any, Any], Tensor] | None,
        size: int,
    ) -> None:
        self.reader, self.forward, self.loss, self.size = reader, forward, loss, size
        # Through DDP a forward pass would broadcast buffers, and through torch.compile it would recompile.
        while hasattr(model, "_orig_mod") or isinstance(model, nn.parallel.DistributedDataParallel):
            model = getattr(model, "_orig_mod", None) or model.get_submodule("module")
        self.model = model

    def __call__(self, rows: Tensor, seed: int) -> Tensor:
        device, outcomes = batches.device_of(self.model), []
        with evaluating(self.model), self.reader.borrowed_randomness(seed, device):
            for part in rows.split(self.size):
                batch = batches.mapped(
                    lambda tensor: tensor.to(device, non_blocking=tensor.is_cpu),
                    self.reader.read(part.tolist()),
                )
                outputs, targets = self.forward(self.model, batch)
                if self.loss:
                    outputs, targets = batches.example_losses(self.loss, outputs, targets, len(part)), None
                elif targets is not None and getattr(outputs, "ndim", 0) not in (1, 2):
                    raise NdfError("to score candidates for anything but a classifier, pass loss= too")
                outcomes.append(per_example(outputs, targets, len(part)))
        return torch.cat(outcomes)
