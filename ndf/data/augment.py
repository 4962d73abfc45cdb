"""Random shifts and flips of a whole batch, as one gather on the batch's device."""

import torch
from torch import Tensor


def augment(images: Tensor, shift: int, flip: bool, random: torch.Generator) -> Tensor:
    """Move each image by up to `shift` pixels, repeating its edge, and mirror half of them if `flip`."""
    count, height, width, channels = images.shape
    device = images.device
    offsets = torch.randint(-shift, shift + 1, (2, count, 1), generator=random, device=device)
    rows = (torch.arange(height, device=device) + offsets[0]).clamp_(0, height - 1)
    columns = (torch.arange(width, device=device) + offsets[1]).clamp_(0, width - 1)
    if flip:
        mirrored = torch.rand(count, 1, generator=random, device=device) < 0.5
        columns = torch.where(mirrored, width - 1 - columns, columns)
    rows += torch.arange(count, device=device)[:, None] * height
    pixels = (rows[:, :, None] * width + columns[:, None, :]).view(-1)
    return images.reshape(-1, channels).index_select(0, pixels).view(images.shape)
