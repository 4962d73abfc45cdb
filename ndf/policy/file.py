"""The policy file is safetensors with one JSON string of metadata. Opening it runs no code."""

import json
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from ndf import files
from ndf.errors import NdfError
from ndf.policy.policy import Policy

FORMAT = "ndf-policy"
MAX_BYTES = 16 << 20


class _Invalid(Exception):
    """Its argument names the field that is not valid."""


def metadata(policy: Policy) -> dict[str, Any]:
    return {"format": FORMAT, "format_version": policy.version, **policy.settings(), "about": policy.about}


def save_policy(policy: Policy, path: Path) -> None:
    weights = policy.weights.detach().cpu().contiguous()
    files.write(path, save({"weights": weights}, {"ndf": json.dumps(metadata(policy), allow_nan=False)}))


def read_policy(path: Path, kinds: Mapping[int, type[Policy]]) -> Policy:
    """`kinds` gives the class for each format version."""
    if not path.is_file():
        raise NdfError(f"{path} is not a file; a policy is the file that train-policy wrote")
    foreign = NdfError(f"{path} is not an ndf policy file")
    if path.stat().st_size > MAX_BYTES:
        raise NdfError(f"{foreign}: a policy is at most {MAX_BYTES >> 20} MiB")
    try:
        with safe_open(path, "pt") as file:
            saved = json.loads((file.metadata() or {}).get("ndf", "{}"))
            weights = file.get_tensor("weights").clone() if "weights" in file.keys() else None  # noqa: SIM118
    except (SafetensorError, ValueError, RecursionError):
        raise NdfError(f"{foreign}, or it is truncated or damaged") from None
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise foreign
    version = saved.get("format_version")
    if isinstance(version, int) and version > max(kinds):
        raise NdfError(f"{path} has format version {version}, from a newer ndf; upgrade to open it")
    try:
        if version not in list(kinds):
            raise _Invalid("format_version")
        return _built(kinds[saved["format_version"]], saved | {"weights": weights})
    except _Invalid as fault:
        raise NdfError(
            f"{path} is damaged, or from a newer ndf: its {fault.args[0]!r} is not valid"
        ) from None


def _built(kind: type[Policy], saved: dict[str, Any]) -> Policy:
    values: dict[str, Any] = {}
    for name in (each.name for each in fields(kind)):
        if name not in saved:
            raise _Invalid(name)
        values[name] = tuple(saved[name]) if isinstance(saved[name], list) else saved[name]
    if isinstance(nested := values.get("fallback"), dict):
        values["fallback"] = _built(kind, nested | {"about": {}, "fallback": None})
    try:
        values["weights"] = torch.as_tensor(values["weights"], dtype=torch.float32)
    except (TypeError, ValueError, RuntimeError):
        raise _Invalid("weights") from None
    policy = kind(**values)
    for name, valid in policy.checks().items():
        if not valid:
            raise _Invalid(name)
    if policy.weights.shape != (policy.weight_count,) or not policy.weights.isfinite().all():
        raise _Invalid("weights")
    return policy
