"""Soft bins: a value is shared between the two nearest centres, so a linear policy can draw any curve."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

LEAD_CENTRES = (-4.0, -2.0, -0.75, 0.5, 2.0, 4.0, 7.0)

Scale = Callable[[Tensor], Tensor]


def soft_bins(values: Tensor, centres: tuple[float, ...], scale: Scale = torch.positive) -> Tensor:
    """[bins, n], for values on the scale of `scale(centres)`."""
    places, below, above = _sides(centres, scale, values.device)
    offset = values.clamp(places[:1], places[-1:]) - places[:, None]
    return torch.minimum(offset * below, offset * above).add_(1).clamp_(min=0)


def ramp(value: float, start: float, end: float) -> float:
    """0 up to `start`, and 1 from `end`, which may be the lower."""
    return min(1.0, max(0.0, (value - start) / (end - start)))


def log_bins(value: float, centres: tuple[float, ...]) -> list[float]:
    """The soft bins of one number, on a logarithmic scale."""
    place = np.log(max(value, centres[0]))
    return [float(np.interp(place, np.log(centres), row)) for row in np.eye(len(centres))]


@cache
def _sides(centres: tuple[float, ...], scale: Scale, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The bins' places, and the slopes of each bin's two sides."""
    places = scale(torch.tensor(centres, device=device))
    slopes = 1 / places.diff()
    return places, torch.cat([slopes[:1], slopes])[:, None], -torch.cat([slopes, slopes[-1:]])[:, None]
