"""Hugging Face: a Trainer whose training batches a policy chooses."""

import math
from pathlib import Path
from typing import Any

import datasets
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import Trainer
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from ndf import checkpoints
from ndf.errors import NdfError
from ndf.integrations import batches_for
from ndf.selection.batches import is_classification, size_of
from ndf.selection.methods import DEFAULT
from ndf.selection.policy import Policy
from ndf.selection.select import Batches, select

STATE = "ndf-selection.safetensors"
IGNORED = -100


class SelectingTrainer(Trainer):
    """The Trainer's arguments, and `policy`. It takes as many steps as the Trainer would."""

    batches: Batches

    def __init__(self, *arguments: Any, policy: str | Path | Policy = DEFAULT, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.policy = policy

    def example_losses(self, outputs: Any, inputs: dict[str, Any]) -> Tensor:
        """One loss for each example. Override it for a task that it does not know."""
        logits, labels = _logits_and_labels(outputs, inputs)
        if logits is None or labels is None or logits.ndim not in (2, 3):
            raise NdfError(
                "override example_losses: each example's loss needs `labels`, and `logits` in the output"
            )
        if logits.ndim == 3:
            base: Any = getattr(self.model, "get_base_model", lambda: self.model)()  # inside a PEFT wrapper
            if {kind.__name__ for kind in type(base).__mro__} & set(
                MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()
            ):
                logits, labels = logits[:, :-1], labels[:, 1:]
            sums = [
                functional.cross_entropy(row.float(), own, reduction="sum")
                for row, own in zip(logits, labels, strict=True)
            ]
            return torch.stack(sums) / (labels != IGNORED).sum(1).clamp(min=1)
        if is_classification(logits, labels):
            return functional.cross_entropy(logits.float(), labels, reduction="none")
        multi_label = (
            getattr(getattr(self.model, "config", None), "problem_type", "") == "multi_label_classification"
        )
        loss = functional.binary_cross_entropy_with_logits if multi_label else functional.mse_loss
        return loss(logits.float(), labels.view_as(logits).float(), reduction="none").mean(1)

    def get_train_dataloader(self) -> Batches:  # type: ignore[override]
        args, collate, accumulation = self.args, self.data_collator, self.args.gradient_accumulation_steps
        dataset: Any = self.train_dataset
        if args.ignore_data_skip:
            raise NdfError("a policy resumes from its saved place at no cost; leave out ignore_data_skip")
        if args.train_sampling_strategy != "random":
            raise NdfError(
                "the policy chooses the examples and their order; leave out train_sampling_strategy"
            )
        share = size_of(dataset) / (self._train_batch_size * args.world_size)
        if isinstance(dataset, datasets.Dataset):
            dataset = self._remove_unused_columns(dataset, description="Training")
        else:
            collate = self._get_collator_with_removed_columns(collate, description="Training")
        epoch = max(1, math.floor(share) if args.dataloader_drop_last else math.ceil(share))
        updates = (
            args.max_steps
            if args.max_steps > 0
            else math.ceil(args.num_train_epochs * math.ceil(epoch / accumulation))
        )
        self.batches = select(
            dataset,
            self.policy,
            batch_size=self._train_batch_size,
            steps=batches_for(updates, epoch, accumulation),
            seed=args.seed if args.data_seed is None else args.data_seed,
            model=self.model,
            forward=lambda model, batch: self._outcome(model(**batch), batch),
            ahead=accumulation - 1,  # the Trainer gathers a whole step's batches first
            collate_fn=collate,
            num_workers=args.dataloader_num_workers,
            prefetch_factor=args.dataloader_prefetch_factor,
            persistent_workers=args.dataloader_persistent_workers,
            pin_memory=args.dataloader_pin_memory and args.device.type == "cuda",
        )
        self.batches.loop_length = epoch
        return self.batches

    def get_resumed_dataloader(self, dataloader: Any, *_: Any, **__: Any) -> Any:
        return dataloader  # already at its saved place

    def training_step(self, model: nn.Module, inputs: dict[str, Any], *more: Any, **keywords: Any) -> Tensor:
        """Listens to the model, so that a subclass's own `compute_loss` works too."""
        given, heard = self._prepare_inputs(dict(inputs)), False

        def hear(_: nn.Module, __: Any, outputs: Any) -> None:
            nonlocal heard
            if not heard:
                heard = True
                self.batches.observe(*self._outcome(outputs, given))

        with model.register_forward_hook(hear):
            return super().training_step(model, dict(given), *more, **keywords)

    @torch.no_grad()
    def _outcome(self, outputs: Any, inputs: dict[str, Any]) -> tuple[Tensor, Tensor | None]:
        logits, labels = _logits_and_labels(outputs, inputs)
        overridden = type(self).example_losses is not SelectingTrainer.example_losses
        if logits is not None and is_classification(logits, labels) and not overridden:
            return logits, labels
        return self.example_losses(outputs, inputs), None

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        super()._save_optimizer_and_scheduler(output_dir)
        if self.args.should_save:
            checkpoints.write(Path(output_dir) / STATE, self.batches.state_dict())

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint is not None:
            if not (path := Path(checkpoint) / STATE).is_file():
                raise NdfError(f"cannot resume from {checkpoint}: it was saved without the selection's state")
            self.batches.load_state_dict(checkpoints.read(path))


def _logits_and_labels(outputs: Any, inputs: dict[str, Any]) -> tuple[Tensor | None, Tensor | None]:
    return outputs.get("logits") if isinstance(outputs, dict) else None, inputs.get("labels")
