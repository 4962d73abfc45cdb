"""Loading whole batches of a user's data set, in this process or in a DataLoader's workers."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, get_worker_info

from ndf import seeds
from ndf.loader import batches


def _seed_everything(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


class Reader(Dataset[Any]):
    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any]) -> None:
        self.dataset, self.collate = dataset, collate

    def __len__(self) -> int:
        return batches.size_of(self.dataset)

    def read(self, rows: list[int]) -> Any:
        return self.collate(batches.examples_at(self.dataset, rows))

    def __getitem__(self, request: tuple[int, list[int]]) -> Any:
        seed, rows = request
        if get_worker_info():  # Seeding by the step makes random transforms repeat after a resume.
            _seed_everything(seed)
        return self.read(rows)

    @staticmethod
    def unchanged(batch: Any) -> Any:
        return batch

    @staticmethod
    @contextmanager
    def borrowed_randomness(seed: int, device: torch.device = seeds.CPU) -> Iterator[None]:
        """For reads that the user's loop did not ask for, whose transforms must not move its generators."""
        python, numpy = random.getstate(), np.random.get_state()
        try:
            with seeds.borrowed(seed, device):
                _seed_everything(seed)
                yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
