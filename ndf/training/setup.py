"""A learner, its recipe and its device, fitted to a data set and to the user's options."""

import math
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import nn

from ndf.data.dataset import Data
from ndf.devices import bfloat16_pays, find_device
from ndf.errors import NdfError, choose, require_positive
from ndf.learners.custom import find_learner
from ndf.learners.learner import Learner, Proxy, Recipe, Task
from ndf.learners.pretrained import Request, is_pretrained, pretrained_learner

MIN_BATCHES = 32  # A pass over small data is cut into at least this many batches.
MIN_STEPS = 400  # The default budget is at least this long.
PROXY_STEPS = 200  # A proxy's batch size aims for this many steps.


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """These are the keywords that describe a training run. None asks for the learner's default."""

    learner: str | None = None
    recipe: str = "tuned"
    epochs: float | None = None
    lr: float | None = None
    batch_size: int | None = None
    image_size: int | None = None
    max_length: int | None = None
    decay: bool = False
    group_by_length: bool = True
    device: str = "auto"
    compile: bool = False

    def __post_init__(self) -> None:
        require_positive(epochs=self.epochs, lr=self.lr, batch_size=self.batch_size)
        require_positive(image_size=self.image_size, max_length=self.max_length)


@dataclass(frozen=True, kw_only=True)
class Setup:
    learner: Learner
    style: str  # This names the recipe: "tuned", "paper" or "own".
    recipe: Recipe
    task: Task
    device: torch.device
    compile: bool = False
    grouped: bool = False  # Its batches hold texts of like length.

    def build_model(self, seed: int) -> nn.Module:
        model = self.learner.build(self.task, seed).to(self.device)
        if self.learner.as_given:
            return model
        layout = torch.channels_last if self.task.sample.ndim == 4 else torch.preserve_format
        return model.to(torch.float32, memory_format=layout)  # type: ignore[call-overload]

    def make_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        if speeds := self.learner.speeds:
            groups = [{"params": part, "lr": speed * self.recipe.lr} for speed, part in speeds(model) if part]
            return self.recipe.make_optimizer(groups)
        if self.learner.optimizer:
            return self.learner.optimizer(model.parameters())
        return self.recipe.make_optimizer(model.parameters(), self.learner.epsilon)

    @cached_property
    def bfloat16(self) -> bool:
        pays = bfloat16_pays(self.device, self.recipe.batch_size, self.learner.bfloat16_from)
        return pays and not self.learner.as_given

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def changed(self, **recipe: Any) -> "Setup":
        given = {name: value for name, value in recipe.items() if value is not None}
        return replace(self, recipe=replace(self.recipe, **given))

    def reference(self, size: int, style: str = "tuned") -> "Setup":
        """Return the learner's cheaper relative, set up for as many epochs over `size` examples."""
        learner = self.learner.small or self.learner
        recipe = replace(_fitted(learner, style, self.task, size), epochs=self.recipe.epochs)
        return replace(self, learner=learner, style=style, recipe=recipe, compile=False, grouped=False)

    def proxy(self, size: int) -> Proxy:
        """Fit the learner's proxy to `size` examples. Its rate moves in proportion with the learner's."""
        proxy, epochs = self.learner.proxy, self.recipe.epochs
        assert proxy is not None
        recipe = proxy.recipe
        if self.recipe.warmup is None:  # The paper's recipes have a fixed rate, and one that is low.
            recipe = replace(recipe, warmup=None, lr=recipe.lr / 16)
        usual = _fitted(self.learner, self.style, self.task, size).lr
        batch = min(128, max(32, _power_of_two(size * epochs / PROXY_STEPS)), max(2, size // 8))
        return replace(
            proxy,
            recipe=replace(recipe, epochs=epochs, batch_size=batch, lr=recipe.lr * self.recipe.lr / usual),
        )

    def describe(self) -> dict[str, Any]:
        grouping = {"group_by_length": self.grouped} if self.learner.grouped else {}
        named = {"learner": self.learner.name, **self.learner.about, "recipe": self.style}
        return named | asdict(self.recipe) | grouping


def _power_of_two(limit: float) -> int:
    return 1 << max(int(limit), 1).bit_length() - 1


def _fitted(learner: Learner, style: str, task: Task, size: int) -> Recipe:
    recipe = choose({"tuned": learner.tuned, "paper": learner.paper}, style, "recipe")
    if style == "tuned":
        batch = min(recipe.batch_size, max(8, _power_of_two(size / MIN_BATCHES)))
        epochs = max(recipe.epochs, math.ceil((learner.fewest_steps or MIN_STEPS) * batch / size))
        recipe = replace(recipe, batch_size=batch, epochs=epochs)
    # It may have no pooling, and then a shift that is large for the image does harm.
    if learner.foreign and not learner.native:
        recipe = replace(recipe, shift=min(recipe.shift, task.sample.shape[1] // 16))
    # Grey images are mostly writing, which a mirror would change.
    return replace(recipe, flip=recipe.flip and task.sample.shape[-1] == 3)


def default_learner(data: Data, device: torch.device, style: str = "tuned") -> str:
    if data.encoder.kind == "text":
        return "lstm" if data.name == "imdb" or style == "paper" else "ngrams"
    if data.encoder.kind == "table":
        return "table" if style == "paper" else "table-bins"
    if data.train.inputs.shape[-1] == 1:
        return "mlp"
    return "convnet" if device.type == "cpu" else "resnet18"


def _learner(name: str, data: Data, run: RunConfig) -> Learner:
    for flag, value, kind in (
        ("image-size", run.image_size, "image"),
        ("max-length", run.max_length, "text"),
    ):
        if value and not (is_pretrained(name) and data.encoder.kind == kind):
            raise NdfError(f"--{flag} goes with {kind}s and a pretrained learner, such as --learner hf:ID")
    if not is_pretrained(name):
        return find_learner(name, data.encoder.kind)
    request = Request(name=name, classes=data.classes, image_size=run.image_size, max_length=run.max_length)
    return pretrained_learner(request, data.encoder)


def make_setup(data: Data, run: RunConfig) -> Setup:
    device = find_device(run.device)
    learner = _learner(run.learner or default_learner(data, device, run.recipe), data, run)
    if learner.reads != data.encoder.kind:
        raise NdfError(f"{learner.name} reads {learner.reads}s, but {data.name} holds {data.encoder.kind}s")
    if run.batch_size == 1:
        raise NdfError("--batch-size must be at least 2, since batch norm needs more than one example")
    if run.batch_size and run.batch_size > len(data.train):
        raise NdfError(
            f"--batch-size {run.batch_size} is more than the {len(data.train):,} training examples"
        )
    task = Task.of(data.train.inputs, data.encoder, len(data.classes))
    if learner.statistics:
        task = replace(task, statistics=learner.statistics(data.train.inputs, task))
    recipe = _fitted(learner, run.recipe, task, len(data.train))
    if run.decay and recipe.warmup is None:
        recipe = replace(recipe, warmup=0.0, drops=())
    setup = Setup(
        learner=learner,
        style=run.recipe,
        recipe=recipe,
        task=task,
        device=device,
        compile=run.compile,
        grouped=learner.grouped and run.group_by_length and run.recipe == "tuned",
    )
    return setup.changed(epochs=run.epochs, lr=run.lr, batch_size=run.batch_size)
