"""What a learner is: a network, and the recipes that train it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from ndf import seeds
from ndf.data.encoding.encoders import Encoder
from ndf.data.encoding.text import FIRST_WORD, TextEncoder

SAMPLE = 1000


@dataclass(frozen=True, kw_only=True)
class Recipe:
    optimizer: Literal["sgd", "momentum", "nesterov", "adamw", "adadelta"]
    lr: float
    batch_size: int
    epochs: float
    weight_decay: float = 0.0
    warmup: float | None = None  # share of the run that the rate rises for, before it falls to zero
    drops: tuple[float, ...] = ()  # without a warm-up the rate is fixed, but for ×0.1 at these epochs
    shift: int = 0
    flip: bool = False

    def rate(self, step: int, steps: int, size: int) -> float:
        if self.warmup is None:
            return self.lr * 0.1 ** sum(step * self.batch_size >= epoch * size for epoch in self.drops)
        rising = max(1, round(self.warmup * steps))
        return self.lr * min((step + 1) / rising, (steps - step) / (steps - rising + 1))

    def make_optimizer(self, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        if self.optimizer == "adamw":
            return torch.optim.AdamW(trained, self.lr, weight_decay=self.weight_decay, fused=True)
        if self.optimizer == "adadelta":
            return torch.optim.Adadelta(trained, self.lr, weight_decay=self.weight_decay)
        return torch.optim.SGD(
            trained,
            self.lr,
            momentum=0.0 if self.optimizer == "sgd" else 0.9,
            nesterov=self.optimizer == "nesterov",
            weight_decay=self.weight_decay,
            fused=True,
        )


@dataclass(frozen=True)
class Task:
    """What a network needs to know about its data."""

    sample: Tensor  # some training inputs, for their shape and statistics
    classes: int
    tokens: int  # distinct word ids; 0 for images

    @classmethod
    def of(cls, inputs: Tensor, encoder: Encoder, classes: int) -> "Task":
        tokens = FIRST_WORD + len(encoder.vocabulary) if isinstance(encoder, TextEncoder) else 0
        return cls(inputs[:: len(inputs) // SAMPLE + 1].cpu().clone(), classes, tokens)


@dataclass(frozen=True, kw_only=True)
class Learner:
    name: str
    reads: Literal["image", "text", "table", "own"]
    network: Callable[[Task], nn.Module]  # from encoded inputs to logits
    tuned: Recipe
    paper: Recipe
    proxy: "Learner | None" = None  # a cheaper stand-in for stage one
    bfloat16_from: int = 1  # the smallest batch at which bfloat16 is faster on a CPU
    one_thread: bool = False  # its steps are so small that a second CPU thread slows them
    episodes: int = 192  # stage one's defaults for this learner
    subset: int = 20_000
    trial_pairs: int = 6
    episode_epochs: float = math.inf  # caps the default length of an episode, where a full one is slow
    stackable: bool = True  # vmap can train several copies at once
    # For a user's own model:
    as_given: bool = False  # no channels-last and no bfloat16, which its code may not expect
    optimizer: Callable[[Iterable[Tensor]], torch.optim.Optimizer] | None = None  # in place of the recipe's
    gives_losses: bool = False  # the network returns each example's loss, and no logits
    metric: Callable[[nn.Module, Tensor], float] | None = None  # of the network on inputs; higher is better

    @property
    def foreign(self) -> bool:
        """From torchvision or a user's module."""
        return ":" in self.name

    def build(self, task: Task, seed: int) -> nn.Module:
        with seeds.borrowed(seeds.derive(seed, "weights")):
            return self.network(task)


class Pixels(nn.Module):
    """uint8 images [n, h, w, c] to standardised floats [n, c, h, w], in channels-last memory."""

    scale: Tensor
    offset: Tensor

    def __init__(self, sample: Tensor) -> None:
        super().__init__()
        std, mean = torch.std_mean(sample.float(), dim=(0, 1, 2), correction=0)
        scale = 1 / std.clamp(min=1)
        # Image-sized, because broadcasting over three channels does not vectorise.
        self.register_buffer("scale", scale.expand(sample.shape[1:]).contiguous())
        self.register_buffer("offset", (-mean * scale).expand(sample.shape[1:]).contiguous())

    def forward(self, images: Tensor) -> Tensor:
        return torch.addcmul(self.offset, images.float(), self.scale).permute(0, 3, 1, 2)
