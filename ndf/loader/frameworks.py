"""What accelerate and Fabric need of a loader, so that they take it as it is and do not rebuild it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from torch.utils.data import DataLoader, DistributedSampler

from ndf.errors import NdfError
from ndf.loader.batches import is_stream

DATA_PARALLEL_ONLY = (
    "a policy gives each rank different examples, so it cannot run with tensor, context or sequence "
    "parallelism; use data parallelism alone"
)


class _PolicyOrder(DistributedSampler[int]):
    """Its type tells Fabric and Lightning that each rank already gets its own share."""

    def __init__(self) -> None:
        pass

    def __iter__(self) -> NoReturn:
        raise NdfError("these batches resume by themselves, from their state; leave out skip_first_batches")


class PreparedLoader(DataLoader[Any]):
    """`accelerator.prepare` returns this same object, and `save_state` and `load_state` then include it."""

    use_stateful_dataloader = True
    end_of_dataloader = False  # Gradient accumulation takes a step on a loop's last batch.
    remainder = -1  # No batch is padded, so `gather_for_metrics` has nothing to drop.

    def __init__(self, dataset: Any, batch_size: int, device: torch.device | None) -> None:
        super().__init__(dataset, batch_size, sampler=None if is_stream(dataset) else _PolicyOrder())
        self.device = device
        self._gradient_state: Any = None

    @property
    def _is_accelerate_prepared(self) -> bool:
        """accelerate asks this as it prepares a loader, which is the only sign that it gives."""
        from accelerate.state import AcceleratorState, GradientState

        state = AcceleratorState()
        if state.parallelism_config and state.parallelism_config.non_data_parallel_size > 1:
            raise NdfError(DATA_PARALLEL_ONLY)
        self.device, self._gradient_state = self.device or state.device, GradientState()
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        pass

    @contextmanager
    def _looping(self) -> Iterator[None]:
        """Within this, accelerate reads `end_of_dataloader` from here."""
        if state := self._gradient_state:
            state._add_dataloader(self)
        try:
            yield
        finally:
            if state and state.initialized:
                state._remove_dataloader(self)
