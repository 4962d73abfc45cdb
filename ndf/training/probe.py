"""Forward passes outside the training steps: for testing, and for selectors that ask about the learner."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ndf.data.encoding.text import PAD
from ndf.evaluating import evaluating
from ndf.learners.bank import feature_bank
from ndf.policy.outcome import Outcome
from ndf.ranks import Ranks
from ndf.selectors.protocol import Probe
from ndf.stateful import Stateful
from ndf.training.scoring import chunks
from ndf.training.setup import Setup
from ndf.training.sources import Source


class LearnerProbe(Probe, Stateful):
    constants = ("setup", "model", "data", "dev", "seed", "ranks", "reference")

    def __init__(
        self,
        setup: Setup,
        model: nn.Module,
        data: Source,
        dev: Source | None,
        seed: int,
        ranks: Ranks,
        reference: Callable[[], Tensor],
    ) -> None:
        self.setup, self.model, self.data, self.dev = setup, model, data, dev
        self.seed, self.ranks, self.reference = seed, ranks, reference
        self.scored = 0  # This counts the forward passes made for the selector.

    def outputs(self, source: Source, rows: Tensor | None = None) -> Tensor:
        """Return the logits or losses of these rows, or of all. The ranks share the work."""
        rows = torch.arange(len(source), device=source.labels.device) if rows is None else rows
        own, order = self.ranks.share(rows), None
        if self.setup.learner.grouped:
            own = own[order := source.lengths(own).argsort(stable=True)]
        parts = chunks(own, self.setup.learner.scored_at_once)
        with evaluating(self.model), self.setup.autocast():
            found = torch.cat([source.forward(self.model, part)[0] for part in parts]).float()
        found = found if order is None else found[order.argsort()]
        return self.ranks.gather(found, len(rows)).to(source.labels.device)

    def _outcome(self, source: Source, rows: Tensor | None) -> Outcome:
        outputs = self.outputs(source, rows)
        self.scored += len(outputs)
        if not source.has_logits:
            return Outcome.of_losses(outputs)
        return Outcome.of_logits(
            outputs.T, source.labels if rows is None else source.labels.index_select(0, rows)
        )

    def score(self, indices: Tensor) -> Outcome:
        return self._outcome(self.data, indices)

    def score_dev(self) -> Outcome:
        assert self.dev is not None
        return self._outcome(self.dev, None)

    def reference_losses(self) -> Tensor:
        losses = self.reference()
        self.scored += len(losses)
        self.ranks.copy_first([losses])
        return losses

    def lengths(self, indices: Tensor) -> Tensor | None:
        if self.data.tensors is None or not self.setup.task.tokens:
            return None
        return (self.data.tensors[indices] != PAD).float().mean(-1)

    def feature_bank(self, detailed: bool) -> Tensor | None:
        inputs = self.data.tensors
        return None if inputs is None else feature_bank(inputs, self.setup.task, self.seed, detailed)
