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
    states = [(torch.default_generator, torch.default_generator.get_state())]
    if device.type != "cpu":
        states.append((own := _default_generator(device), own.get_state()))
    try:
        for each, _ in states:
            each.manual_seed(seed)
        yield
    finally:
        for each, state in states:
            each.set_state(state)


def _default_generator(device: torch.device) -> torch.Generator:
    if device.type == "mps":
        return torch.mps._get_default_mps_generator()
    module = torch.get_device_module(device)
    current = module.current_device()  # also initialises the device, which makes its generators
    return module.default_generators[current if device.index is None else device.index]
