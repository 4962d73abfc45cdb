"""Saving and restoring whatever a selector has accumulated, without code for each kind of selector."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from ndf.errors import NdfError


class Stateful:
    """Its state is its attributes: numbers, tensors, generators, lists of those, and other such objects."""

    constants: ClassVar[tuple[str, ...]] = ()  # The constructor rebuilds these, so they are not saved.

    def state_dict(self) -> dict[str, Any]:
        return {name: _captured(value) for name, value in vars(self).items() if name not in self.constants}

    def load_state_dict(self, state: dict[str, Any], device: torch.device) -> None:
        require_keys(state, vars(self).keys() - self.constants)
        for name, saved in state.items():
            present = getattr(self, name)
            if isinstance(present, Stateful):
                present.load_state_dict(saved, device)
            elif isinstance(present, torch.Generator):
                present.set_state(saved.cpu())
            elif isinstance(present, torch.nn.Module):
                load_weights(present, saved)
            elif isinstance(present, torch.optim.Optimizer):
                _load_optimizer(present, saved)
            elif isinstance(saved, dict) or (isinstance(present, Tensor) and not isinstance(saved, Tensor)):
                raise NdfError(f"the saved state does not fit: its {name!r} is of another kind")
            else:
                setattr(self, name, copied(saved, device))


def require_keys(state: Any, expected: Iterable[str]) -> None:
    found = set(state) if isinstance(state, Mapping) else set()
    for keys, fault in ((set(expected) - found, "lacks"), (found - set(expected), "has the unknown key")):
        if keys:
            raise NdfError(
                f"the saved state does not fit: it {fault} {min(map(str, keys))!r}; "
                "it must come from the same policy and the same version of ndf"
            )


def load_weights(model: torch.nn.Module, saved: dict[str, Tensor]) -> None:
    """Through the model's own state dict, since some layers need the version marks that ride on it."""
    marked = model.state_dict()
    marked.clear()
    marked.update(saved)
    model.load_state_dict(marked)


def _load_optimizer(optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
    """A fused step pairs raw memory, so each moment needs its weight's layout back, such as channels-last."""
    optimizer.load_state_dict(saved)
    for weight, moments in optimizer.state.items():
        for name, moment in moments.items():
            if isinstance(moment, Tensor) and moment.ndim and moment.shape == weight.shape:
                moments[name] = torch.empty_like(weight).copy_(moment)


def _captured(value: Any) -> Any:
    if isinstance(value, Stateful):
        return value.state_dict()
    if isinstance(value, torch.Generator):
        return value.get_state()
    return copied(value.state_dict() if hasattr(value, "state_dict") else value, torch.device("cpu"))


def copied(value: Any, device: torch.device) -> Any:
    if isinstance(value, Tensor):
        return value.detach().to(device, copy=True)
    if isinstance(value, dict):
        return {key: copied(item, device) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [copied(item, device) for item in value]
    return value
