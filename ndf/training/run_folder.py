"""The run folder: JSON, CSV and safetensors only, so that opening one runs no code."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from ndf import __version__, files
from ndf.data.dataset import Data
from ndf.data.encoding.encoders import Encoder, encoder_from_json, encoder_to_json
from ndf.errors import NdfError, first_line
from ndf.learners.custom import find_learner, runs_users_code
from ndf.learners.learner import Learner, Task
from ndf.learners.pretrained import FineTuned, Request, is_pretrained, pretrained_learner
from ndf.policy.file import save_policy
from ndf.policy.policy import Policy
from ndf.report.pages import REPORT
from ndf.selectors.methods import Method, is_policy, load_policy
from ndf.stateful import load_weights

FORMAT_VERSION = 2
MODEL, POLICY = "model.safetensors", "policy.safetensors"
SETTINGS, PREPROCESSING, METRICS = "settings.json", "preprocessing.json", "metrics.jsonl"
SELECTION, SAMPLER, EXAMPLES = "selection.json", "sampler.json", "examples.csv"
RESULT = "result.json"  # This is written last, so a folder that has it is whole.
CHECKPOINT = "checkpoint.ndf"  # This exists only while the run is unfinished.
TENSORBOARD = "tensorboard"
LIBRARY_MODEL = "model"  # A pretrained learner is saved in this folder, in place of MODEL.
ALWAYS = (SETTINGS, MODEL, PREPROCESSING, METRICS, SELECTION, EXAMPLES, REPORT, RESULT)


def require_free(folder: Path, overwrite: bool) -> None:
    """Only a folder that is empty, or that holds a run and may be overwritten, takes a new run."""
    contents = {path.name for path in folder.iterdir()} - {files.LOCK, TENSORBOARD}
    if contents and CHECKPOINT not in contents and not _saved_settings(folder):
        raise NdfError(f"{folder} is not empty and holds no run; choose another --out")
    if contents and not overwrite:
        raise NdfError(f"{folder} already holds a finished run; choose another --out, or pass --overwrite")


def require_ours(folder: Path, settings: Mapping[str, Any], method: Method) -> None:
    """Refuse a run that would write over a file which the user has added to a run folder, or has edited."""
    earlier = _saved_settings(folder)
    runs = [earlier, settings] if (folder / CHECKPOINT).exists() else [earlier]
    foreign = [] if earlier else list(ALWAYS)  # The settings are saved before any of these.
    if method.policy and not _holds_policy_of(folder, runs):
        foreign.append(POLICY)
    if method.needs.log and not _is_sampler_log(folder / SAMPLER):
        foreign.append(SAMPLER)
    if is_pretrained(settings["learner"]):
        place = folder / LIBRARY_MODEL
        present = [path.name for path in place.iterdir()] if place.is_dir() else []
        ours = (*_library_files(earlier), *(name for name in present if name.endswith(files.PARTIAL)))
        foreign += [f"{LIBRARY_MODEL}/{name}" for name in present if name not in ours]
        foreign += [LIBRARY_MODEL] * (not place.is_dir())
        files.refuse_inputs([place], [Path(settings["learner"].partition(":")[2]).expanduser()])
    elif _library_files(earlier) and not (folder / CHECKPOINT).exists():
        foreign.append(MODEL)
    for name in foreign:
        if (folder / name).exists():
            raise NdfError(f"ndf did not write {folder / name}; move it, or choose another --out")
    # People correct labels in this file.
    path, saved = folder / EXAMPLES, (folder / RESULT).exists() and earlier.get("examples_fingerprint")
    if saved and path.exists() and _fingerprint(path.read_bytes()) != saved:
        raise NdfError(f"{path} has been edited; move it, or choose another --out")


def _fingerprint(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def _saved_settings(folder: Path) -> Mapping[str, Any]:
    """Empty unless a run has been saved here."""
    try:
        settings = files.read_json(folder / SETTINGS)
        return settings if {"ndf", "format_version"} <= settings.keys() else {}
    except (OSError, ValueError, AttributeError):
        return {}


def _library_files(settings: Mapping[str, Any]) -> list[str]:
    """Name what a run wrote in LIBRARY_MODEL. A name can never reach outside that folder."""
    return [Path(str(name)).name for name in settings.get("model_files", ())]


def _is_sampler_log(path: Path) -> bool:
    return path.is_file() and b'"policy_loss"' in path.read_bytes()


def _holds_policy_of(folder: Path, runs: Sequence[Mapping[str, Any]]) -> bool:
    if not is_policy(folder / POLICY):
        return False
    identity = Method("", load_policy(folder / POLICY)).identity()
    return any(run.get("policy_fingerprint") == identity and run["policy"] != "uniform" for run in runs)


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
    temperature: float = 1.0,
) -> None:
    """Write everything but the report and RESULT."""
    earlier = _saved_settings(folder)
    (folder / RESULT).unlink(missing_ok=True)
    if _holds_policy_of(folder, [earlier]):
        (folder / POLICY).unlink()
    if _is_sampler_log(folder / SAMPLER):
        (folder / SAMPLER).unlink(missing_ok=True)
    head = {"format_version": FORMAT_VERSION, "ndf": __version__}
    settings = head | settings | {"examples_fingerprint": _fingerprint(examples.encode())}
    # The settings are first, since they mark the files that follow as ndf's.
    if isinstance(model, FineTuned):
        with TemporaryDirectory(prefix=".", dir=folder) as scratch:
            model.save(Path(scratch))
            _remove_model(folder, earlier, in_library_format=True)
            written = sorted(path for path in Path(scratch).iterdir() if path.is_file())
            files.write_json(folder / SETTINGS, settings | {"model_files": [path.name for path in written]})
            for path in written:
                files.write(folder / LIBRARY_MODEL / path.name, path.read_bytes())
    else:
        _remove_model(folder, earlier, in_library_format=False)
        files.write_json(folder / SETTINGS, settings)
        weights = {name: tensor.cpu().contiguous().clone() for name, tensor in model.state_dict().items()}
        files.write(folder / MODEL, save(weights))  # They are cloned, since safetensors refuses tied weights.
    inputs = {"encoder": encoder_to_json(data.encoder), "classes": data.classes}
    files.write_json(folder / PREPROCESSING, inputs | {"temperature": temperature})
    files.write(folder / METRICS, "".join(json.dumps(point) + "\n" for point in curve))
    files.write_json(folder / SELECTION, selection)
    files.write(folder / EXAMPLES, examples)
    if sampler:
        files.write_json(folder / SAMPLER, sampler)
    if policy:
        save_policy(policy, folder / POLICY)


def _remove_model(folder: Path, earlier: Mapping[str, Any], in_library_format: bool) -> None:
    """Remove the earlier run's model, where the new one would not replace it file for file."""
    for name in (names := _library_files(earlier)):
        (folder / LIBRARY_MODEL / name).unlink(missing_ok=True)
    if names:
        with suppress(OSError):  # The user may have added to it.
            (folder / LIBRARY_MODEL).rmdir()
    elif earlier and in_library_format:
        (folder / MODEL).unlink(missing_ok=True)


@dataclass(frozen=True)
class FinishedRun:
    learner: Learner
    model: nn.Module
    encoder: Encoder
    classes: list[str]
    temperature: float  # The logits are divided by this.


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
        if not 0 < (temperature := inputs.get("temperature", 1.0)) < math.inf:
            raise ValueError(f"{PREPROCESSING} has the temperature {temperature}")
        if is_pretrained(settings["learner"]):
            return FinishedRun(
                *_library_model(folder, settings, encoder, classes), encoder, classes, temperature
            )
        chosen = find_learner(learner or settings["learner"], encoder.kind)
        weights = load_file(folder / MODEL)
        _require_plausible(inputs["encoder"], sum(tensor.numel() for tensor in weights.values()))
        task = replace(Task.of(encoder.blank(), encoder, len(classes)), statistics=weights)
        model = chosen.build(task, seed=0)
        load_weights(model, weights)
    except NdfError:
        raise
    except (OSError, SafetensorError, ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise NdfError(f"the run folder {folder} is damaged: {first_line(error)}") from None
    model = model if chosen.as_given else model.float()
    return FinishedRun(chosen, model.eval(), encoder, classes, temperature)


def _library_model(
    folder: Path, settings: Mapping[str, Any], encoder: Encoder, classes: Sequence[str]
) -> tuple[Learner, nn.Module]:
    """Only the folder's own copy is read, so nothing is downloaded."""
    if not (folder / LIBRARY_MODEL).is_dir():
        raise ValueError(f"it has no {LIBRARY_MODEL} folder")
    name = f"{settings['learner'].partition(':')[0]}:{(folder / LIBRARY_MODEL).absolute()}"
    sizes = {key: settings.get(key) for key in ("image_size", "max_length")}
    chosen = pretrained_learner(Request(name=name, classes=classes, finished=True, **sizes), encoder)
    return chosen, chosen.build(Task(torch.empty(0), len(classes), 0), seed=0).eval()


def _require_plausible(encoder: Mapping[str, Any], stored: int) -> None:
    """Before anything is allocated for it: an input cannot be larger than all the weights that read it."""
    sizes = [encoder[name] for name in ("height", "width", "channels", "length") if name in encoder]
    if not all(type(size) is int and size > 0 for size in sizes) or math.prod(sizes) > max(stored, 1 << 14):
        raise ValueError(f"{PREPROCESSING} claims inputs of size {sizes}")
