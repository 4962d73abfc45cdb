"""The fresh signal in a user's loop, which loads candidates and passes them through the user's model."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ndf import seeds
from ndf.errors import NdfError
from ndf.evaluating import evaluating
from ndf.loader import batches
from ndf.loader.outcomes import read_report, require_valid
from ndf.loader.reader import Reader
from ndf.policy.outcome import Outcome
from ndf.ranks import Ranks
from ndf.selectors.protocol import Probe
from ndf.stateful import Stateful


class Scorer(Probe, Stateful):
    constants = ("reader", "model", "forward", "loss", "batch_size", "seed")

    def __init__(
        self,
        reader: Reader,
        model: nn.Module | None,
        forward: batches.Forward,
        loss: Callable[[Any, Any], Tensor] | None,
        batch_size: int,
        seed: int,
    ) -> None:
        self.reader, self.forward, self.loss = reader, forward, loss
        self.batch_size, self.seed, self.scans = batch_size, seed, 0
        # Through DDP a forward pass would broadcast buffers, and through torch.compile it would recompile.
        while hasattr(model, "_orig_mod") or isinstance(model, nn.parallel.DistributedDataParallel):
            model = getattr(model, "_orig_mod", None) or getattr(model, "module", None)
        self.model = model

    def score(self, indices: Tensor) -> Outcome:
        """Each rank scores its share of the candidates, and all of them get every outcome."""
        assert self.model is not None
        self.scans += 1
        device, ranks, parts = batches.device_of(self.model), Ranks.current(), []
        seed = seeds.derive(self.seed, "scan", self.scans, ranks.rank)
        with evaluating(self.model), self.reader.borrowed_randomness(seed, device):
            for rows in ranks.share(indices).split(self.batch_size):
                batch = batches.to_device(self.reader.read(rows.tolist()), device)
                outputs, targets = self.forward(self.model, batch)
                if self.loss:
                    outputs, targets = batches.example_losses(self.loss, outputs, targets, len(rows)), None
                elif targets is not None and getattr(outputs, "ndim", 0) not in (1, 2):
                    raise NdfError("to score candidates for anything but a classifier, pass loss= too")
                parts.append(read_report(outputs, targets, len(rows)).packed())
        outcome = Outcome.unpacked(ranks.gather(torch.cat(parts), len(indices)).cpu())
        require_valid(outcome.label)
        return outcome
