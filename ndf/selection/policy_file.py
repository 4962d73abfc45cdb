"""The policy file: safetensors, with one JSON string of metadata. Opening it runs no code."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from ndf import files
from ndf.errors import NdfError
from ndf.selection.features import FEATURES
from ndf.selection.policy import FLOORS, MIN_FLOOR, MODES, Policy

FORMAT = "ndf-policy"
FORMAT_VERSION = 1
MAX_BYTES = 16 << 20
MAX_CLASSES = 100_000


def metadata(policy: Policy) -> dict[str, Any]:
    head = {"format": FORMAT, "format_version": FORMAT_VERSION}
    return {**head, **policy.shape(), "about": policy.about}


def save_policy(policy: Policy, path: Path) -> None:
    weights = policy.weights.detach().cpu().contiguous()
    files.write(path, save({"weights": weights}, {"ndf": json.dumps(metadata(policy), allow_nan=False)}))


def load_policy(path: str | Path) -> Policy:
    path = Path(path)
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
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise NdfError(f"{path} has format version {version}, from a newer ndf; upgrade to open it")
    if fault := _fault(saved):
        raise NdfError(f"{path} is damaged, or from a newer ndf: its {fault!r} is not valid")
    policy = Policy(
        mode=saved["mode"],
        signal=saved["signal"],
        features=tuple(saved["features"]),
        classes=saved["classes"],
        hidden=tuple(saved["hidden"]),
        floor=saved["floor"],
        weights=torch.empty(0) if weights is None else weights.float(),
        about=saved["about"],
    )
    if policy.weights.shape != (policy.weight_count,) or not policy.weights.isfinite().all():
        raise NdfError(f"{path} is damaged: its weights are not finite, or do not match its features")
    return policy


def is_policy(path: Path) -> bool:
    try:
        load_policy(path)
    except NdfError:
        return False
    return True


def _fault(saved: dict[str, Any]) -> str | None:
    """The first metadata field that is missing or out of range."""

    def classes_fit(classes: Any) -> bool:
        if all(FEATURES[name].rows for name in saved["features"]):
            return classes is None
        return isinstance(classes, int) and 2 <= classes <= MAX_CLASSES

    checks = {
        "format_version": lambda version: version == FORMAT_VERSION,
        "mode": lambda mode: mode in MODES,
        "signal": lambda signal: signal in FLOORS,
        "features": lambda names: bool(names) and set(names) <= set(FEATURES),
        "classes": classes_fit,
        "hidden": lambda widths: all(isinstance(width, int) and width > 0 for width in widths),
        "floor": lambda floor: MIN_FLOOR <= floor <= 1,
        "about": lambda about: isinstance(about, dict),
    }
    for name, check in checks.items():
        try:
            if not check(saved[name]):
                return name
        except (KeyError, TypeError):
            return name
    return None
