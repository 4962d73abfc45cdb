"""Unfinished work on disk: plain values and tensors, which load without running any code."""

import io
import json
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ndf import files
from ndf.errors import NdfError


def write(path: Path, state: Any) -> None:
    torch.save(state, buffer := io.BytesIO())
    files.write(path, buffer.getvalue())


def read(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError):
        raise NdfError(f"{path} is damaged; pass --overwrite, without --resume, to start again") from None


def require_same(saved: Mapping[str, Any], given: Mapping[str, Any], what: str) -> None:
    """Refuse other work by naming a difference: a plain one first, since it may explain a fingerprint."""
    plain = json.loads(json.dumps(given))
    for name in sorted(plain, key=lambda name: name.endswith("_fingerprint")):
        before, now = json.loads(json.dumps(saved.get(name))), plain[name]
        if isinstance(before, dict) and isinstance(now, dict):
            require_same(before, now, what)
        elif before != now:
            shown = name.removesuffix("_fingerprint").replace("_", " ")
            change = "differs" if name.endswith("_fingerprint") else f"was {before}, and is now {now}"
            raise NdfError(f"cannot resume {what}: its {shown} {change}")
