"""Independent random streams from one seed, none of them global."""

import torch

from ndf.files import digest


def derive(seed: int, *purpose: str | int) -> int:
    return int(digest([seed, *purpose])[:15], 16)


def generator(seed: int, purpose: str, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive(seed, purpose))
