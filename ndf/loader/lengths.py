"""The examples' lengths, by which batches are grouped."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ndf.errors import NdfError


def checked_lengths(lengths: Any, size: int) -> Tensor | None:
    """Return None if there are no lengths or all are equal, since there is then nothing to group."""
    if lengths is None:
        return None
    wanted = f"lengths= needs one number for each of the {size:,} examples"
    try:
        values = lengths.tolist() if hasattr(lengths, "tolist") else list(lengths)
        found = torch.from_numpy(np.array(values, dtype=np.float32))
    except (TypeError, ValueError):
        raise NdfError(f"{wanted}, such as [len(ids) for ids in dataset['input_ids']]") from None
    if found.shape != (size,):
        raise NdfError(f"{wanted}; it has the shape {tuple(found.shape)}")
    if not (found >= 0).all():
        raise NdfError(f"{wanted}; some are negative or missing")
    return found if found.min() < found.max() else None
