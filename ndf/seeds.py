"""Independent random streams from one seed, none of them global."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ndf.files import digest

CPU = torch.device("cpu")


def derive(seed: int, *purpose: str | int) -> int:
    return int(digest([seed, *purpose])[:15], 16)


def generator(seed: int, purpose: str, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive(seed, purpose))


@contextmanager
def borrowed(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed torch's global generators, for code that can use no other, and put them back afterwards."""
    cuda = device.type == "cuda"
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if cuda else []):
        torch.default_generator.manual_seed(seed)
        if cuda:
            torch.cuda.manual_seed(seed)
        yield
