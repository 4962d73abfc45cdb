"""Lightning: one callback, whose `loader` replaces the training DataLoader."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from ndf.errors import NdfError
from ndf.integrations import batches_for
from ndf.selection.batches import size_of
from ndf.selection.policy import Policy
from ndf.selection.select import Batches, select


class Selection(Callback):
    """`training_step` returns a dict with `loss`, and either `logits` and `labels` or per-example `losses`.

    The Trainer's settings give the run's length. Other keywords are `ndf.select`'s.
    """

    def __init__(
        self, dataset: Any, policy: str | Path | Policy = "general", *, batch_size: int, **options: Any
    ) -> None:
        self.size, self.dataset, self.policy = size_of(dataset), dataset, policy
        self.batch_size, self.options = batch_size, options
        self.loader = _Loader()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        whole, limit = (
            max(1, self.size // (self.batch_size * trainer.world_size)),
            trainer.limit_train_batches,
        )
        epoch = max(1, min(whole, limit) if isinstance(limit, int) else int(whole * limit))
        lengths = [epoch * trainer.max_epochs] if trainer.max_epochs and trainer.max_epochs > 0 else []
        if trainer.max_steps > 0:
            lengths.append(batches_for(trainer.max_steps, epoch, trainer.accumulate_grad_batches))
        if not lengths:
            raise NdfError(
                "a policy needs to know how long the run is: give the Trainer max_epochs or max_steps"
            )
        options = {"model": pl_module, **self.options}
        self.loader.batches = select(
            self.dataset, self.policy, batch_size=self.batch_size, steps=min(lengths), **options
        )
        self.loader.batches.loop_length = epoch
        self.loader.length = whole  # Lightning applies its limit to this

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if isinstance(outputs, Mapping) and "losses" in outputs:
            self.loader.ready().observe(outputs["losses"])
        elif isinstance(outputs, Mapping) and {"logits", "labels"} <= set(outputs):
            self.loader.ready().observe(outputs["logits"], outputs["labels"])
        else:
            raise NdfError(
                'training_step must return {"loss": loss, "logits": logits, "labels": labels}, '
                'or {"loss": loss, "losses": one loss for each example}'
            )

    # Here and not on the loader: Lightning drops a loader's state if `estimated_stepping_batches` is read.
    def state_dict(self) -> dict[str, Any]:
        return self.loader.batches.state_dict() if self.loader.batches else {}

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if trainer.state.fn == "fit" and (state := checkpoint.get("callbacks", {}).get(self.state_key)):
            self.loader.ready().load_state_dict(state)


class _Loader:
    batches: Batches | None = None
    length = 0

    def ready(self) -> Batches:
        if self.batches is None:
            raise NdfError("add the Selection to the Trainer too: Trainer(callbacks=[selection])")
        return self.batches

    def __len__(self) -> int:
        self.ready()
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return iter(self.ready())
