"""The run folder: JSON and safetensors only, so that opening one runs no code."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from ndf import __version__, files
from ndf.data.dataset import Data
from ndf.data.encoders import Encoder, encoder_from_json, encoder_to_json
from ndf.errors import NdfError, first_line
from ndf.learners import LEARNERS
from ndf.learners.learner import Task
from ndf.selection.policy import Policy
from ndf.selection.policy_file import save_policy

FORMAT_VERSION = 1
MODEL, POLICY = "model.safetensors", "policy.safetensors"
SETTINGS, PREPROCESSING, METRICS = "settings.json", "preprocessing.json", "metrics.jsonl"
SELECTION = "selection.json"
RESULT = "result.json"  # written last: a folder that has it is whole
TENSORBOARD = "tensorboard"


def require_free(folder: Path, overwrite: bool) -> None:
    contents = {path.name for path in folder.iterdir()} - {files.LOCK, TENSORBOARD}
    if contents and not overwrite:
        holds = "already holds a finished run" if RESULT in contents else "is not empty"
        raise NdfError(f"{folder} {holds}; choose another --out, or pass --overwrite")


def save_run(
    folder: Path,
    *,
    model: nn.Module,
    data: Data,
    policy: Policy | None,
    settings: dict[str, Any],
    curve: Sequence[dict[str, Any]],
    selection: dict[str, Any] | None,
    result: dict[str, Any],
) -> None:
    for stale in (RESULT, POLICY):
        (folder / stale).unlink(missing_ok=True)
    files.write(folder / MODEL, save({name: t.cpu().contiguous() for name, t in model.state_dict().items()}))
    files.write_json(
        folder / PREPROCESSING, {"encoder": encoder_to_json(data.encoder), "classes": data.classes}
    )
    files.write_json(folder / SETTINGS, {"format_version": FORMAT_VERSION, "ndf": __version__, **settings})
    files.write(folder / METRICS, "".join(json.dumps(point) + "\n" for point in curve))
    files.write_json(folder / SELECTION, selection)
    if policy:
        save_policy(policy, folder / POLICY)
    files.write_json(folder / RESULT, result)


@dataclass(frozen=True)
class FinishedRun:
    model: nn.Module
    encoder: Encoder
    classes: list[str]
    selection: dict[str, Any] | None


def load_run(folder: Path) -> FinishedRun:
    if not (folder / RESULT).is_file():
        raise NdfError(f"{folder} is not a finished run folder: it has no {RESULT}")
    try:
        settings, inputs, selection = (
            files.read_json(folder / name) for name in (SETTINGS, PREPROCESSING, SELECTION)
        )
        if settings["format_version"] > FORMAT_VERSION:
            raise NdfError(f"{folder} is from a newer ndf; upgrade to open it")
        encoder, classes = encoder_from_json(inputs["encoder"]), inputs["classes"]
        model = LEARNERS[settings["learner"]].build(Task.of(encoder.blank(), encoder, len(classes)), seed=0)
        model.load_state_dict(load_file(folder / MODEL))
    except NdfError:
        raise
    except (OSError, SafetensorError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise NdfError(f"the run folder {folder} is damaged: {first_line(error)}") from None
    return FinishedRun(model.eval(), encoder, classes, selection)
