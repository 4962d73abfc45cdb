"""From what a user types after --learner: one of ours, one of torchvision's, or package.module:function."""

import importlib
import inspect
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ndf.errors import NdfError, first_line
from ndf.evaluating import evaluating
from ndf.learners import LEARNERS
from ndf.learners.learner import Learner, Pixels, Task
from ndf.learners.pretrained import is_pretrained

TORCHVISION = "torchvision:"
# A user's network borrows these learners' defaults.
RELATIVES = {"image": "convnet", "text": "lstm", "table": "table"}


class Adapted(nn.Module):
    """Gives a user's network the inputs that PyTorch models usually take."""

    def __init__(self, network: nn.Module, task: Task, rgb: bool) -> None:
        super().__init__()
        self.pixels = Pixels(task.sample) if task.sample.ndim == 4 else None
        self.network, self.rgb = network, rgb

    def forward(self, inputs: Tensor) -> Tensor:
        if self.pixels:
            inputs = self.pixels(inputs)
            inputs = inputs.expand(-1, 3, -1, -1) if self.rgb else inputs
            inputs = inputs.clone(memory_format=torch.contiguous_format)  # Otherwise a `view` could fail.
        outputs = self.network(inputs if inputs.is_floating_point() else inputs.long())
        return getattr(outputs, "logits", outputs)


def _network(task: Task, name: str, make: Callable[..., Any]) -> nn.Module:
    shape = tuple(task.sample.shape[1:])
    offered = {
        "classes": task.classes,
        "num_classes": task.classes,
        "shape": (shape[2], *shape[:2]) if len(shape) == 3 else shape,
        "tokens": task.tokens,
    }
    try:
        taken = inspect.signature(make).parameters
        made = make(**{key: value for key, value in offered.items() if key in taken})
        if not isinstance(made, nn.Module):
            raise TypeError(f"it returned {type(made).__name__}, not a torch.nn.Module")
        network = Adapted(made, task, rgb=name.startswith(TORCHVISION)).train()
        with evaluating(network):
            found = tuple(network(task.sample[:1].repeat_interleave(2, 0)).shape)
    except Exception as error:  # The user's code may raise anything.
        raise NdfError(
            f"--learner {name} does not work on inputs of shape {offered['shape']}: {first_line(error)} "
            "(a function may take classes, shape and tokens)"
        ) from error
    if found != (2, task.classes):
        raise NdfError(
            f"--learner {name} gives {found} for 2 examples; it must give {(2, task.classes)} logits"
        )
    return network


def _imported(name: str) -> Callable[..., Any]:
    module, _, function = name.partition(":")
    # Modules in the current folder can be named, as with `python -m`.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return getattr(importlib.import_module(module), function)
    except Exception as error:
        raise NdfError(f"cannot import --learner {name}: {first_line(error)}") from error


def _from_torchvision(name: str, classes: int) -> nn.Module:
    from torchvision import models

    return models.get_model(name, weights=None, num_classes=classes)


def runs_users_code(name: str) -> bool:
    return ":" in name and not name.startswith(TORCHVISION) and not is_pretrained(name)


def find_learner(name: str, kind: str) -> Learner:
    if name in LEARNERS:
        return LEARNERS[name]
    if runs_users_code(name):
        make = _imported(name)
    else:
        from torchvision import models

        model, kind = name.removeprefix(TORCHVISION).lower(), "image"
        if model not in models.list_models(models):
            raise NdfError(
                f"unknown learner {name!r}; choose from {', '.join(LEARNERS)}, hf:ID, timm:NAME, "
                "a torchvision model such as mobilenet_v3_small, or package.module:function"
            )
        name, make = TORCHVISION + model, partial(_from_torchvision, model)
    relative = LEARNERS[RELATIVES[kind]]
    return replace(
        relative,
        name=name,
        network=partial(_network, name=name, make=make),
        # AdamW at this rate trains nearly any network. bfloat16 on a CPU is not as safe a guess.
        tuned=replace(
            relative.tuned, optimizer="adamw", lr=1e-3 if kind == "image" else 3e-3, weight_decay=0.01
        ),
        bfloat16_from=torch.iinfo(torch.int32).max,
        one_thread=False,
        grouped=False,
        as_given=runs_users_code(name),
    )
