"""`ndf.select` inside other libraries' training loops. Each module needs its own optional extra."""


def batches_for(updates: int, epoch: int, accumulation: int) -> int:
    """The batches in that many optimiser steps, where an epoch's last step may be a short one."""
    epochs, rest = divmod(updates, -(-epoch // accumulation))
    return epochs * epoch + rest * accumulation
