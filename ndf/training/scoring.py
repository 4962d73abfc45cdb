"""Forward passes that leave a model as they found it."""

import torch
from torch import Tensor, nn

CHUNK = {"cpu": 256}  # stays in cache; accelerators want more
DEFAULT_CHUNK = 2048


def logits_of(model: nn.Module, inputs: Tensor, bfloat16: bool = False) -> Tensor:
    """In eval mode, since `no_grad` alone still updates BatchNorm. Each submodule gets its mode back."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    kind = inputs.device.type
    try:
        with torch.no_grad(), torch.autocast(kind, torch.bfloat16, enabled=bfloat16):
            return torch.cat([model(part) for part in inputs.split(CHUNK.get(kind, DEFAULT_CHUNK))]).float()
    finally:
        for module in training:
            module.training = True
