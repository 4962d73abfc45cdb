"""Lightning: one callback, whose `loader` replaces the training DataLoader."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from ndf.errors import NdfError
from ndf.integrations import batches_for
from ndf.selection.batches import size_of
from ndf.selection.methods import DEFAULT
from ndf.selection.policy import Policy
from ndf.selection.select import Batches, select


class Selection(Callback):
    """`training_step` returns a dict with `loss`, and either `logits` and `labels` or per-example `losses`.

    The Trainer's settings give the run's length. Other keywords are `ndf.select`'s.
    """

    def __init__(
        self, dataset: Any, policy: str | Path | Policy = DEFAULT, *, batch_size: int, **options: Any
    ) -> None:
        self.size, self.dataset, self.policy = size_of(dataset), dataset, policy
        self.batch_size, self.options = batch_size, options
        self.loader = _Loader(self)
        self.batches: Batches | None = None
        self.trainer: Trainer | None = None
        self.began = (0, 0)  # the epochs and steps done before this `fit`
        self.length = 0  # of an epoch, before Lightning's limit
        self.selected = False  # the latest batch was the policy's

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            self._plan(trainer, pl_module, trainer.current_epoch, trainer.global_step)

    def _plan(self, trainer: Trainer, module: LightningModule, epochs_done: int, steps_done: int) -> None:
        """A second `fit` is a new run of the policy, over what is left."""
        if trainer.overfit_batches:  # type: ignore[attr-defined]
            raise NdfError("overfit_batches needs fixed batches; use a DataLoader for it")
        self.trainer, self.length = trainer, max(1, self.size // (self.batch_size * trainer.world_size))
        self.began = (epochs_done, steps_done)
        limit, lengths = trainer.limit_train_batches, []
        epoch = max(1, min(self.length, limit) if isinstance(limit, int) else int(self.length * limit))
        if trainer.max_epochs and trainer.max_epochs > 0:
            lengths.append(epoch * (trainer.max_epochs - epochs_done))
        if trainer.max_steps > 0:
            lengths.append(
                batches_for(trainer.max_steps - steps_done, epoch, trainer.accumulate_grad_batches)
            )
        if not lengths:
            raise NdfError(
                "a policy needs to know how long the run is: give the Trainer max_epochs or max_steps"
            )
        options = {"model": module, **self.options, "seed": self.options.get("seed", 0) + steps_done}
        self.batches = select(
            self.dataset, self.policy, batch_size=self.batch_size, steps=max(1, min(lengths)), **options
        )
        self.batches.loop_length = epoch

    def epoch(self) -> Iterator[Any]:
        """Shuffled batches stand in where the policy cannot: for `lr_find`, which removes the callbacks,
        and past the planned end, as in weight averaging's extra epoch."""
        assert self.batches is not None and self.trainer
        if self in self.trainer.callbacks and self.batches.step < self.batches.steps:  # type: ignore[attr-defined]
            self.selected = True
            yield from self.batches
        self.selected = False
        options: dict[str, Any] = self.options | {"seed": self.trainer.global_step}
        spare = select(self.dataset, "uniform", batch_size=self.batch_size, steps=self.length, **options)
        for batch in spare:
            spare.observe(torch.zeros(self.batch_size))
            yield batch

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not self.selected or self.batches is None:
            return
        if pl_module.automatic_optimization and not outputs:  # it returned None, to skip the batch
            self.batches.observe(torch.full((self.batch_size,), torch.nan))
        elif isinstance(outputs, Mapping) and "losses" in outputs:
            self.batches.observe(outputs["losses"])
        elif isinstance(outputs, Mapping) and {"logits", "labels"} <= set(outputs):
            self.batches.observe(outputs["logits"], outputs["labels"])
        else:
            raise NdfError(
                'training_step must return {"loss": loss, "logits": logits, "labels": labels}, '
                'or {"loss": loss, "losses": one loss for each example}'
            )

    # Here and not on the loader: Lightning drops a loader's state if `estimated_stepping_batches` is read.
    def state_dict(self) -> dict[str, Any]:
        return {} if self.batches is None else {"began": self.began, **self.batches.state_dict()}

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if trainer.state.fn == "fit" and (state := checkpoint.get("callbacks", {}).get(self.state_key)):
            self._plan(trainer, pl_module, *state["began"])
            assert self.batches is not None
            self.batches.load_state_dict(state)


class _Loader:
    def __init__(self, selection: Selection) -> None:
        self.selection = selection

    def __len__(self) -> int:
        return self._ready().length

    def __iter__(self) -> Iterator[Any]:
        return self._ready().epoch()

    def _ready(self) -> Selection:
        if self.selection.batches is None:
            raise NdfError("add the Selection to the Trainer too: Trainer(callbacks=[selection])")
        return self.selection
