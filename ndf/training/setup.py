"""A learner, its recipe and its device, fitted to a data set and to the user's options."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from ndf.data.dataset import Data
from ndf.errors import NdfError, choose, require_positive
from ndf.learners.custom import find_learner
from ndf.learners.learner import Learner, Recipe, Task
from ndf.training.devices import find_device

MIN_BATCHES = 32  # a pass over small data is cut into at least this many
MIN_STEPS = 400  # and its default budget is at least this long


@dataclass(frozen=True, kw_only=True)
class Setup:
    learner: Learner
    style: str  # "tuned" or "paper"
    recipe: Recipe
    task: Task
    device: torch.device
    compile: bool = False

    def make_optimizer(self, parameters: Iterable[torch.Tensor]) -> torch.optim.Optimizer:
        return (self.learner.optimizer or self.recipe.make_optimizer)(parameters)

    def steps(self, size: int) -> int:
        return max(1, math.floor(self.recipe.epochs * size / self.recipe.batch_size + 1e-9))

    def changed(self, **recipe: Any) -> "Setup":
        given = {name: value for name, value in recipe.items() if value is not None}
        return replace(self, recipe=replace(self.recipe, **given))

    def reference(self, size: int, style: str = "tuned") -> "Setup":
        """The cheaper stand-in with its own recipe, for as many epochs over `size` examples."""
        learner = self.learner.proxy or self.learner
        recipe = replace(_fitted(learner, style, self.task, size), epochs=self.recipe.epochs)
        return replace(self, learner=learner, style=style, recipe=recipe, compile=False)

    def proxy(self, size: int) -> "Setup":
        """The stand-in for episodes: its rate moves in proportion when the user moves this learner's."""
        stand_in = self.reference(size, self.style)
        usual = _fitted(self.learner, self.style, self.task, size).lr
        return stand_in.changed(lr=stand_in.recipe.lr * (self.recipe.lr / usual))

    def describe(self) -> dict[str, Any]:
        return {"learner": self.learner.name, "recipe": self.style, **asdict(self.recipe)}


def _fitted(learner: Learner, style: str, task: Task, size: int) -> Recipe:
    recipe = choose({"tuned": learner.tuned, "paper": learner.paper}, style, "recipe")
    if style == "tuned":
        batch = min(recipe.batch_size, max(8, 1 << max(size // MIN_BATCHES, 1).bit_length() - 1))
        epochs = max(recipe.epochs, math.ceil(MIN_STEPS * batch / size))
        recipe = replace(recipe, batch_size=batch, epochs=epochs)
    if learner.foreign:  # it may have no pooling to shrug off a shift that is large for the image
        recipe = replace(recipe, shift=min(recipe.shift, task.sample.shape[1] // 16))
    # Grey images are mostly writing, which a mirror would change.
    return replace(recipe, flip=recipe.flip and task.sample.shape[-1] == 3)


def default_learner(data: Data, device: torch.device) -> str:
    if data.encoder.kind == "text":
        return "lstm"
    if data.encoder.kind == "table":
        return "table"
    if data.train.inputs.shape[-1] == 1:
        return "mlp"
    return "convnet" if device.type == "cpu" else "resnet18"


def make_setup(
    data: Data,
    *,
    learner: str | None = None,
    recipe: str = "tuned",
    epochs: float | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    decay: bool = False,
    device: str = "auto",
    compile: bool = False,
) -> Setup:
    require_positive(epochs=epochs, lr=lr, batch_size=batch_size)
    place = find_device(device)
    chosen = find_learner(learner or default_learner(data, place), data.encoder.kind)
    if chosen.reads != data.encoder.kind:
        raise NdfError(f"{chosen.name} reads {chosen.reads}s, but {data.name} holds {data.encoder.kind}s")
    if batch_size == 1:
        raise NdfError("--batch-size must be at least 2: batch norm and ranks within a batch need company")
    if batch_size and batch_size > len(data.train):
        raise NdfError(f"--batch-size {batch_size} is more than the {len(data.train):,} training examples")
    task = Task.of(data.train.inputs, data.encoder, len(data.classes))
    fitted = _fitted(chosen, recipe, task, len(data.train))
    if decay and fitted.warmup is None:
        fitted = replace(fitted, warmup=0.0, drops=())
    setup = Setup(learner=chosen, style=recipe, recipe=fitted, task=task, device=place, compile=compile)
    return setup.changed(epochs=epochs, lr=lr, batch_size=batch_size)
