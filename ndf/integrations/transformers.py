"""A policy chooses the training batches of this Hugging Face Trainer."""

import math
from collections.abc import Callable
from itertools import repeat
from pathlib import Path
from typing import Any

import datasets
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import DataCollatorWithFlattening, Trainer

from ndf import checkpoints
from ndf.errors import NdfError
from ndf.integrations import batches_for
from ndf.integrations.task_losses import TaskLoss, logits_and_labels, reproduces
from ndf.integrations.token_counts import lengths_of
from ndf.integrations.weighting import Weighting
from ndf.loader.batches import is_classification, size_if_known
from ndf.loader.frameworks import DATA_PARALLEL_ONLY
from ndf.loader.loop import Batches
from ndf.loader.select import select
from ndf.policy.policy import Policy
from ndf.selectors.methods import DEFAULT

STATE = "selection.ndf"
MEMBERS = "ndf_members"  # Under this key, a mask [examples, tokens] describes a padding-free batch.


class SelectingTrainer(Trainer):
    """It accepts the Trainer's arguments and `policy`, and takes as many steps as the Trainer would.

    `lengths` and `buffer` go to `ndf.select`. The default finds the lengths, and None turns grouping off.
    """

    batches: Batches

    def __init__(
        self,
        *arguments: Any,
        policy: str | Path | Policy = DEFAULT,
        lengths: Any = "auto",
        buffer: int | None = None,
        **keywords: Any,
    ) -> None:
        super().__init__(*arguments, **keywords)
        self.policy, self.lengths, self.buffer = policy, lengths, buffer
        self._task = TaskLoss(getattr(self.model, "config", None))
        self._standard_loss = False  # This is set once the model's loss has matched our own computation.

    def example_losses(self, outputs: Any, inputs: dict[str, Any]) -> Tensor:
        """Return each example's loss, or NaN if it has no labels. Override this for any other task."""
        terms, labelled = self._task.terms(outputs, inputs)
        if MEMBERS in inputs:
            labelled = labelled & _members(inputs, terms)
        return torch.where(labelled, terms, 0).sum(1) / labelled.sum(1)

    def get_train_dataloader(self) -> Batches:
        args, collate, accumulation = self.args, self._collator(), self.args.gradient_accumulation_steps
        dataset: Any = self.train_dataset
        if args.ignore_data_skip:
            raise NdfError("a policy resumes from its saved place at no cost; leave out ignore_data_skip")
        if args.train_sampling_strategy not in ("random", "group_by_length"):
            raise NdfError(
                "the policy chooses the examples and their order; "
                "leave out train_sampling_strategy, or set it to group_by_length"
            )
        if self.get_tp_size() * self.get_cp_size() * self.get_sp_size() > 1:
            raise NdfError(DATA_PARALLEL_ONLY)
        self._task.config = getattr(self.model, "config", None)  # `model_init` may have replaced the model.
        size, lengths = size_if_known(dataset), self._lengths(dataset)
        share = (
            args.max_steps * accumulation if size is None else size / self._train_batch_size / args.world_size
        )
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
            steps=batches_for(updates, epoch, repeat(accumulation)),
            seed=args.seed if args.data_seed is None else args.data_seed,
            lengths=lengths,
            buffer=self.buffer,
            model=self.model,
            forward=self._score,
            ahead=accumulation - 1,  # The Trainer fetches all of a step's batches before it trains.
            collate_fn=collate,
            num_workers=args.dataloader_num_workers,
            prefetch_factor=args.dataloader_prefetch_factor,
            persistent_workers=args.dataloader_persistent_workers,
            pin_memory=args.dataloader_pin_memory and args.device.type == "cuda",
        )
        self.batches.loop_length = epoch
        return self.batches

    def _collator(self) -> Callable[..., Any]:
        return self.data_collator

    def _lengths(self, dataset: Any) -> Any:
        if not (isinstance(self.lengths, str) and self.lengths == "auto"):
            return self.lengths
        required, collate = self.args.train_sampling_strategy == "group_by_length", self.data_collator
        flat = isinstance(collate, DataCollatorWithFlattening) or getattr(collate, "padding_free", False)
        if (flat or self._train_batch_size == 1) and not required:  # There is no padding to save.
            return None
        inputs = getattr(self.processing_class, "model_input_names", ["input_ids"])[0]
        return lengths_of(dataset, inputs, self.args.length_column_name, required)

    def get_resumed_dataloader(self, dataloader: Any, *_: Any, **__: Any) -> Any:
        return dataloader  # Loading the checkpoint has already put it in the right place.

    def training_step(self, model: nn.Module, inputs: dict[str, Any], *more: Any, **keywords: Any) -> Tensor:
        """Observe and weight the model's outputs in a forward hook, so that any `compute_loss` works."""
        layout, inputs = self._layout(inputs), self._prepare_inputs(dict(inputs))
        given = inputs | layout  # This copy keeps the labels, which `compute_loss` may remove.
        opaque = hasattr(model, "_orig_mod") or self.args.torch_compile or self.args.n_gpu > 1
        weighting: Weighting | None = None

        def hook(_: nn.Module, __: Any, passed: dict[str, Any], outputs: Any) -> None:
            nonlocal weighting
            batch = given | {"num_items_in_batch": passed.get("num_items_in_batch")}
            named = outputs if isinstance(outputs, dict) else {}
            if weighting is None:
                weighting = Weighting(self.batches, *self._outcome(outputs, batch))
                if weighting.weights is not None and layout and named and _all_logits(named):
                    members = _members(batch, _all_logits(named)[0])
                    weighting.weights = (weighting.weights[:, None] * members).sum(0, keepdim=True)
            if weighting.weights is not None:
                if opaque and "loss" in named:
                    self._rebuild_loss(outputs, batch)
                for logits in _all_logits(outputs):
                    weighting.attach(logits)

        # DDP may return copies of the outputs, so the hook goes on the model inside it.
        inner = model.module if isinstance(model, nn.parallel.DistributedDataParallel) else model
        with inner.register_forward_hook(hook, with_kwargs=True):
            loss = super().training_step(model, inputs, *more, **keywords)
        if weighting is None:
            raise NdfError("the policy needs the model's outputs, so compute_loss must call model(...)")
        weighting.finish("compute the loss from the logits that the model returns, or use a learned policy")
        return loss

    def _rebuild_loss(self, outputs: Any, inputs: dict[str, Any]) -> None:
        """Under torch.compile or DataParallel, the gradient of the model's loss bypasses the returned logits.

        If that loss is a standard one, this replaces it with an equal loss that is computed from them.
        """
        try:
            terms, labelled = self._task.terms(outputs, inputs)
        except NdfError:  # A subclass handles this task, and its loss may already come from the logits.
            return
        self._standard_loss = self._standard_loss or reproduces(terms, labelled, outputs, inputs)
        if self._standard_loss:
            total = terms.sum()
            outputs["loss"] = total * (outputs["loss"] / total.clamp(min=1e-30)).detach()

    def _layout(self, inputs: dict[str, Any]) -> dict[str, Tensor]:
        """Find each example's tokens in a padding-free batch, which joins all the examples into one row."""
        tokens = inputs.get("input_ids")
        if not isinstance(tokens, Tensor) or len(tokens) > 1 or self._train_batch_size == 1:
            return {}
        if (positions := inputs.get("position_ids")) is not None and positions.ndim == 2:
            owners = (positions == positions[0, 0]).cumsum(1) - 1
        elif (owners := inputs.get("seq_idx")) is None:
            return {}
        examples = torch.arange(int(owners[0, -1]) + 1, device=self.args.device)
        return {MEMBERS: examples[:, None] == owners.to(self.args.device, non_blocking=True)}

    def _score(self, model: nn.Module, batch: dict[str, Any]) -> tuple[Tensor, Tensor | None]:
        """Run the model on candidates, with the same input preparation and precision as in training."""
        layout, batch = self._layout(batch), self._prepare_inputs(batch)
        with self.compute_loss_context_manager():
            return self._outcome(model(**batch), batch | layout)

    @torch.no_grad()
    def _outcome(self, outputs: Any, inputs: dict[str, Any]) -> tuple[Tensor, Tensor | None]:
        logits, labels = logits_and_labels(outputs, inputs)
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


def _members(inputs: dict[str, Any], outputs: Tensor) -> Tensor:
    """Return a padding-free batch's mask. Prompt tuning adds positions at the start, and TRL drops one."""
    members = inputs[MEMBERS].to(outputs.device)
    return functional.pad(members, (outputs.shape[1] - members.shape[1], 0))


def _all_logits(outputs: Any) -> list[Any]:
    """Return the model's logits. Some models have several, such as `start_logits` and `end_logits`."""
    if not isinstance(outputs, dict):
        return [outputs]
    for name in ("logits", "log_probs"):  # TRL's head gives only the labels' log-probabilities.
        if name in outputs:
            return [outputs[name]]
    return [value for name, value in outputs.items() if name.endswith("_logits")]
