"""The run folder: JSON, CSV and safetensors only, so that opening one runs no code."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from ndf import __version__, files
from ndf.data.dataset import Data
from ndf.data.encoding.encoders import Encoder, encoder_from_json, encoder_to_json
from ndf.errors import NdfError, first_line
from ndf.learners.custom import find_learner, runs_users_code
from ndf.learners.learner import Task
from ndf.selection.policy import Policy
from ndf.selection.policy_file import save_policy
from ndf.selection.stateful import load_weights

FORMAT_VERSION = 1
MODEL, POLICY = "model.safetensors", "policy.safetensors"
SETTINGS, PREPROCESSING, METRICS = "settings.json", "preprocessing.json", "metrics.jsonl"
SELECTION, SAMPLER, EXAMPLES = "selection.json", "sampler.json", "examples.csv"
RESULT = "result.json"  # written last: a folder that has it is whole
CHECKPOINT = "checkpoint.safetensors"  # only while the run is unfinished
TENSORBOARD = "tensorboard"


def require_free(folder: Path, overwrite: bool) -> None:
    contents = {path.name for path in folder.iterdir()} - {files.LOCK, TENSORBOARD}
    if CHECKPOINT in contents and not overwrite:
        raise NdfError(f"{folder} holds an interrupted run; pass --resume to continue it, or --overwrite")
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
    sampler: Sequence[Mapping[str, Any]],
    examples: str,
) -> None:
    """Everything but the report and RESULT."""
    for stale in (RESULT, POLICY, SAMPLER):
        (folder / stale).unlink(missing_ok=True)
    weights = {name: tensor.cpu().contiguous().clone() for name, tensor in model.state_dict().items()}
    files.write(folder / MODEL, save(weights))  # cloned, since safetensors refuses tied weights
    files.write_json(
        folder / PREPROCESSING, {"encoder": encoder_to_json(data.encoder), "classes": data.classes}
    )
    files.write_json(folder / SETTINGS, {"format_version": FORMAT_VERSION, "ndf": __version__, **settings})
    files.write(folder / METRICS, "".join(json.dumps(point) + "\n" for point in curve))
    files.write_json(folder / SELECTION, selection)
    files.write(folder / EXAMPLES, examples)
    if sampler:
        files.write_json(folder / SAMPLER, sampler)
    if policy:
        save_policy(policy, folder / POLICY)


@dataclass(frozen=True)
class FinishedRun:
    model: nn.Module
    encoder: Encoder
    classes: list[str]


def read_part(folder: Path, name: str) -> Any:
    if not (folder / RESULT).is_file():
        raise NdfError(f"{folder} is not a finished run folder: it has no {RESULT}")
    try:
        return files.read_json(folder / name)
    except (OSError, ValueError, RecursionError) as error:
        raise NdfError(f"the run folder {folder} is damaged: {first_line(error)}") from None


def load_run(folder: Path, learner: str | None = None) -> FinishedRun:
    """A folder names the function that made a user's network, but only the caller may have it imported."""
    settings, inputs = read_part(folder, SETTINGS), read_part(folder, PREPROCESSING)
    try:
        if settings["format_version"] > FORMAT_VERSION:
            raise NdfError(f"{folder} is from a newer ndf; upgrade to open it")
        if learner is None and runs_users_code(settings["learner"]):
            raise NdfError(
                f"{folder} was trained with the function {settings['learner']!r}; "
                "name it with --learner if you trust that code"
            )
        encoder, classes = encoder_from_json(inputs["encoder"]), inputs["classes"]
        chosen, weights = (
            find_learner(learner or settings["learner"], encoder.kind),
            load_file(folder / MODEL),
        )
        _require_plausible(inputs["encoder"], sum(tensor.numel() for tensor in weights.values()))
        model = chosen.build(Task.of(encoder.blank(), encoder, len(classes)), seed=0)
        load_weights(model, weights)
    except NdfError:
        raise
    except (OSError, SafetensorError, ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise NdfError(f"the run folder {folder} is damaged: {first_line(error)}") from None
    return FinishedRun(model.eval(), encoder, classes)


def _require_plausible(encoder: Mapping[str, Any], stored: int) -> None:
    """Before anything is allocated for it: an input cannot be larger than all the weights that read it."""
    sizes = [encoder[name] for name in ("height", "width", "channels", "length") if name in encoder]
    if not all(type(size) is int and size > 0 for size in sizes) or math.prod(sizes) > max(stored, 1 << 14):
        raise ValueError(f"{PREPROCESSING} claims inputs of size {sizes}")
