"""A policy chooses the training batches of TRL's SFTTrainer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from trl import SFTTrainer

from ndf.integrations.transformers import MEMBERS, SelectingTrainer

SIZES = "ndf_sizes"  # Under this key, a padding-free batch lists the number of tokens in each example.


class SelectingSFTTrainer(SelectingTrainer, SFTTrainer):
    """It accepts SFTTrainer's arguments and `policy`. With packing, each packed row is one example."""

    def _collator(self) -> Callable[..., Any]:
        return partial(_with_sizes, self.data_collator) if self.padding_free else self.data_collator

    def _layout(self, inputs: dict[str, Any]) -> dict[str, Tensor]:
        """The positions cannot show where an example ends, because they restart within a packed one."""
        if SIZES not in inputs:
            return {}
        ends = torch.tensor(inputs[SIZES]).cumsum(0)
        owners = torch.bucketize(torch.arange(inputs["input_ids"].shape[1]), ends, right=True)
        return {MEMBERS: (torch.arange(len(ends))[:, None] == owners).to(self.args.device, non_blocking=True)}

    def _prepare_inputs(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return super()._prepare_inputs({name: value for name, value in inputs.items() if name != SIZES})

    def _score(self, model: nn.Module, batch: dict[str, Any]) -> tuple[Tensor, Tensor | None]:
        return super()._score(model, batch | {"fused_lm_head": True})  # This never builds the logits.


def _with_sizes(collate: Callable[..., Any], examples: list[dict[str, Any]]) -> dict[str, Any]:
    return collate(examples) | {SIZES: [len(example["input_ids"]) for example in examples]}
