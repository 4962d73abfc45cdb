"""Random shifts and flips of a whole batch, as one gather on the batch's device."""

import torch
from torch import Tensor


def draw_moves(count: int, shift: int, flip: bool, random: torch.Generator) -> Tensor:
    """Draw the shift down, the shift across and, if `flip`, whether to mirror, as [2 or 3, count, 1]."""
    moves = torch.randint(-shift, shift + 1, (2, count, 1), generator=random, device=random.device)
    if not flip:
        return moves
    return torch.cat([moves, torch.rand(1, count, 1, generator=random, device=random.device) < 0.5])


def moved(images: Tensor, moves: Tensor) -> Tensor:
    """Shift each image, repeating its edge, and mirror those that the moves mark."""
    count, height, width, channels = images.shape
    device = images.device
    rows = (torch.arange(height, device=device) + moves[0]).clamp_(0, height - 1)
    columns = (torch.arange(width, device=device) + moves[1]).clamp_(0, width - 1)
    if len(moves) > 2:
        columns = torch.where(moves[2] > 0, width - 1 - columns, columns)
    rows += torch.arange(count, device=device)[:, None] * height
    pixels = (rows[:, :, None] * width + columns[:, None, :]).view(-1)
    return images.reshape(-1, channels).index_select(0, pixels).view(images.shape)
