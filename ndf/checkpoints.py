"""Unfinished work on disk: nested plain values and tensors in one safetensors file, which runs no code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from ndf import files
from ndf.errors import NdfError

TREE = "tree"


def write(path: Path, state: Any) -> None:
    tensors: dict[str, torch.Tensor] = {}

    def packed(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            tensors[name := str(len(tensors))] = (
                value.detach().cpu().clone(memory_format=torch.contiguous_format)
            )
            return {"tensor": name}
        if isinstance(value, dict):  # as pairs, since an optimiser's keys are numbers
            return {"pairs": [[key, packed(item)] for key, item in value.items()]}
        return [packed(item) for item in value] if isinstance(value, list | tuple) else value

    tree = bytearray(json.dumps(packed(state)).encode())
    files.write(path, save({**tensors, TREE: torch.frombuffer(tree, dtype=torch.uint8)}))


def read(path: Path) -> Any:
    def unpacked(value: Any) -> Any:
        if isinstance(value, dict):
            if "tensor" in value:
                return tensors[value["tensor"]].clone()
            return {key: unpacked(item) for key, item in value["pairs"]}
        return [unpacked(item) for item in value] if isinstance(value, list) else value

    try:
        tensors = load_file(path)
        return unpacked(json.loads(tensors[TREE].numpy().tobytes()))
    except (SafetensorError, ValueError, KeyError, TypeError, RecursionError):
        raise NdfError(f"{path} is damaged; pass --overwrite, without --resume, to start again") from None


def require_same(saved: Mapping[str, Any], given: Mapping[str, Any], what: str) -> None:
    """Refuse other work by naming a difference: a plain one first, since it may explain a fingerprint."""
    plain = json.loads(json.dumps(given))
    for name in sorted(plain, key=lambda name: name.endswith("_fingerprint")):
        before, now = saved.get(name), plain[name]
        if isinstance(before, dict) and isinstance(now, dict):
            require_same(before, now, what)
        elif before != now:
            shown = name.removesuffix("_fingerprint").replace("_", " ")
            change = "differs" if name.endswith("_fingerprint") else f"was {before}, and is now {now}"
            raise NdfError(f"cannot resume {what}: its {shown} {change}")
