"""This Lightning callback has a `loader` that replaces the training DataLoader."""

from collections.abc import Iterator, Mapping
from functools import wraps
from itertools import count, repeat
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler
from torch import Tensor, nn

from ndf import seeds
from ndf.errors import NdfError
from ndf.evaluating import evaluating
from ndf.integrations import batches_for
from ndf.integrations.weighting import Weighting
from ndf.loader.batches import size_if_known, usual_forward
from ndf.loader.frameworks import DATA_PARALLEL_ONLY
from ndf.loader.loop import Batches
from ndf.loader.select import select
from ndf.policy.policy import Policy
from ndf.selectors.methods import DEFAULT


class Selection(Callback):
    """`training_step` returns a dict with `loss`, and either `logits` and `labels` or per-example `losses`.

    The Trainer's settings give the run's length, unless `steps` does. Other keywords go to `ndf.select`.
    """

    trainer: Trainer

    def __init__(
        self, dataset: Any, policy: str | Path | Policy = DEFAULT, *, batch_size: int, **options: Any
    ) -> None:
        self.size, self.dataset, self.policy = size_if_known(dataset), dataset, policy
        self.batch_size, self.options = batch_size, options
        self.loader = _Loader(self)
        self.batches: Batches | None = None
        self.length = 0  # An epoch has this many batches before `limit_train_batches` applies.
        self._began = (0, 0)  # These are the epochs and optimiser steps done before the policy started.
        self._saved: dict[str, Any] = {}
        self._selected = False  # This is true if the policy chose the current batch.
        self._weighting: Weighting | None = None  # This is None until the current batch is observed.
        self._reported = False  # This is true if the current call of `training_step` has called `observe`.
        self._wrapped: tuple[dict[str, Any], Any] | None = None
        self._assumed_updates = 0  # If it is not zero, the plan assumes this many optimiser steps a batch.

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        if trainer.overfit_batches:  # type: ignore[attr-defined]
            raise NdfError("overfit_batches needs fixed batches; use a DataLoader for it")
        if (trainer.distributed_sampler_kwargs or {}).get("num_replicas", 0) not in (0, trainer.world_size):
            raise NdfError(DATA_PARALLEL_ONLY)
        self.trainer = trainer
        if self.size is not None:
            self.length = max(1, self.size // (self.batch_size * trainer.world_size))
        else:  # A stream with no length is one epoch, as long as the run.
            self.length = self.options.get("steps") or trainer.max_steps * trainer.accumulate_grad_batches
            if self.length < 1:
                raise NdfError("this stream has no length, so it has no epochs; give the Trainer max_steps")
        self.batches, self._saved = None, {}
        self._max_epochs = trainer.max_epochs or 0  # Weight averaging later adds an epoch with no training.

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Plan the run, now that the optimisers exist. A second `fit` starts the policy again."""
        self._began = self._saved.pop("began", (trainer.current_epoch, trainer.global_step))
        limit = trainer.limit_train_batches
        epoch = max(1, min(self.length, limit) if isinstance(limit, int) else int(self.length * limit))
        options: dict[str, Any] = self.options | {
            "steps": self.options.get("steps") or self._run_length(epoch),
            "seed": self.options.get("seed", 0) + self._began[1],
            "model": nn.Module(),  # An empty model leaves candidates on the CPU, for `_score` to transfer.
            "forward": self._score,
        }
        self.batches = select(self.dataset, self.policy, batch_size=self.batch_size, **options)
        self.batches.loop_length = epoch
        if self._saved:
            self.batches.load_state_dict(self._saved)
            self._saved = {}

    def _run_length(self, epoch: int) -> int:
        """Count the batches that Lightning will ask for, when an epoch has `epoch` of them."""
        trainer, (epochs_done, updates_done) = self.trainer, self._began
        lengths, self._assumed_updates = [], 0
        if self._max_epochs > 0:
            lengths.append(epoch * (self._max_epochs - epochs_done))
        if trainer.max_steps > 0:
            accumulations: Iterator[int] = repeat(trainer.accumulate_grad_batches)
            for callback in trainer.callbacks:  # type: ignore[attr-defined]
                if isinstance(callback, GradientAccumulationScheduler):
                    accumulations = map(callback.get_accumulate_grad_batches, count(epochs_done))
            optimizers = max(1, len(trainer.optimizers))  # `max_steps` counts the steps of each one.
            updates = -(-(trainer.max_steps - updates_done) // optimizers)
            lengths.append(batches_for(updates, epoch, accumulations))
            if not trainer.lightning_module.automatic_optimization and lengths[-1] == min(lengths):
                self._assumed_updates = optimizers
        if not lengths:
            raise NdfError(
                "a policy needs to know how long the run is: give the Trainer max_epochs or max_steps"
            )
        return max(1, min(lengths))

    def _score(self, _: nn.Module, batch: Any) -> tuple[Any, Any]:
        """Run the model on candidates, with the same transfer hooks and precision as in training."""
        module, precision = self.trainer.lightning_module, self.trainer.precision_plugin
        model = self.options.get("model") or module
        # A transfer hook may augment on the device, and scoring must not use up training's random numbers.
        with evaluating(model), seeds.borrowed(int(torch.randint(2**62, ())), module.device):
            batch = module._on_before_batch_transfer(precision.convert_input(batch))
            batch = self.trainer.strategy.batch_to_device(batch)
            with precision.train_step_context():
                return (self.options.get("forward") or usual_forward)(model, batch)

    def epoch(self) -> Iterator[Any]:
        """Yield the policy's batches, and shuffled ones where it cannot choose.

        That happens in `lr_find`, which removes the callbacks, and after the planned end of the run.
        """
        active = self in self.trainer.callbacks  # type: ignore[attr-defined]
        if active and self.batches is not None and self.batches.step < self.batches.steps:
            self._selected = True
            yield from self.batches
        self._selected = False
        options: dict[str, Any] = self.options | {"seed": self.trainer.global_step, "steps": self.length}
        spare = select(self.dataset, "uniform", batch_size=self.batch_size, **options)
        for batch in spare:
            spare.observe(torch.zeros(self.batch_size))
            yield batch

    @torch.compiler.disable
    def observe(self, outputs: Tensor, labels: Tensor | None = None) -> None:
        """Report logits and labels, or per-example losses, and apply the loss weights to their gradient.

        With manual optimisation or a compiled module, call this in `training_step` before computing the loss.
        """
        if self._selected and self.batches is not None:
            # An optimiser such as L-BFGS runs `training_step` several times on one batch.
            self._weighting = self._weighting or Weighting(self.batches, outputs, labels)
            self._weighting.attach(outputs)
            self._reported = True

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        """Wrap `training_step`, because no callback hook sees its outputs before the backward pass."""
        self._unwrap()
        self._weighting = None
        if not self._selected:
            return
        step = pl_module.training_step

        @wraps(getattr(step, "__wrapped__", step))  # Lightning reads the signature through one wrapper only.
        def training_step(*arguments: Any, **keywords: Any) -> Any:
            self._reported = False
            outputs = step(*arguments, **keywords)
            if not self._reported and isinstance(outputs, Mapping):
                if "losses" in outputs:
                    self.observe(outputs["losses"])
                elif "logits" in outputs and "labels" in outputs:
                    self.observe(outputs["logits"], outputs["labels"])
            return outputs

        self._wrapped = (vars(pl_module), vars(pl_module).get("training_step"))
        vars(pl_module)["training_step"] = training_step

    def _unwrap(self, *_: Any) -> None:
        """Give the module its own `training_step` back, so that it can be copied and pickled."""
        if self._wrapped:
            (attributes, compiled), self._wrapped = self._wrapped, None
            del attributes["training_step"]
            if compiled:
                attributes["training_step"] = compiled

    on_exception = on_train_epoch_end = _unwrap  # type: ignore[assignment]

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._unwrap()
        if not self._selected or self.batches is None:
            return
        if pl_module.automatic_optimization and not outputs:  # Returning None skips the batch.
            self.observe(torch.full((self.batch_size,), torch.nan))
        elif self._weighting is None:
            raise NdfError(
                'training_step must return {"loss": loss, "logits": logits, "labels": labels}, '
                'or {"loss": loss, "losses": one loss for each example}'
            )
        else:
            self._weighting.finish(
                "return the logits or losses that the loss comes from, not detached, "
                "or pass them to selection.observe before you compute the loss"
            )
        updates = trainer.global_step - self._began[1]
        if self._assumed_updates and updates != self._assumed_updates * self.batches.step:
            raise NdfError(
                "max_steps gives the run's length only if every optimiser steps once a batch; "
                "pass the number of batches as Selection(..., steps=)"
            )

    # The callback holds the state, since Lightning drops a loader's if `estimated_stepping_batches` is read.
    def state_dict(self) -> dict[str, Any]:
        return self._saved if self.batches is None else {"began": self._began, **self.batches.state_dict()}

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if trainer.state.fn == "fit":
            self._saved = dict(checkpoint.get("callbacks", {}).get(self.state_key, {}))


class _Loader:
    def __init__(self, selection: Selection) -> None:
        self.selection = selection

    def __len__(self) -> int:
        return self._ready().length

    def __iter__(self) -> Iterator[Any]:
        return self._ready().epoch()

    def _ready(self) -> Selection:
        if not self.selection.length:
            raise NdfError("add the Selection to the Trainer too: Trainer(callbacks=[selection])")
        return self.selection
