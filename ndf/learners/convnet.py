"""A small convnet, made to be quick on a CPU."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from ndf.learners.learner import PROXY_SGD, Learner, Pixels, Proxy, Recipe, Task


def whitening_stem(images: Tensor, patch: int) -> nn.Conv2d:
    """A frozen convolution that whitens each patch, with both signs so that ReLU loses nothing.

    The idea is cifar10-airbench's. It learns faster than a trained stem, and needs no backward pass.
    """
    channels = images.shape[1]
    patches = nn.functional.unfold(images, patch, stride=patch).transpose(1, 2).flatten(0, 1)
    variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
    filters = (directions / (variances.clamp(min=0) + 5e-4).sqrt()).T.reshape(-1, channels, patch, patch)
    stem = nn.Conv2d(channels, 2 * len(filters), patch, stride=patch, bias=False)
    stem.weight = nn.Parameter(torch.cat([filters, -filters]), requires_grad=False)
    return stem


class ConvNet(nn.Module):
    def __init__(self, task: Task, widths: tuple[int, int, int], stem_pool: int = 1) -> None:
        super().__init__()
        pixels = Pixels(task.sample)
        shrink = [nn.AvgPool2d(stem_pool, ceil_mode=True)] if stem_pool > 1 else []
        front = nn.Sequential(pixels, *shrink)
        stem = whitening_stem(front(task.sample), patch=2)
        layers: list[nn.Module] = [*front, stem, nn.ReLU(inplace=True)]
        channels = stem.out_channels
        for depth, width in enumerate(widths):
            layers.append(nn.Conv2d(channels, width, 3, padding=1, bias=False))
            if depth < 2:
                layers.append(nn.MaxPool2d(2, ceil_mode=True))  # Pooling before the norm saves work.
            layers += [nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
            channels = width
        self.body = nn.Sequential(*layers)
        self.head = nn.Linear(channels, task.classes)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.body(images)
        return self.head(nn.functional.max_pool2d(maps, maps.shape[2:]).flatten(1)) * 0.25


TUNED = Recipe(
    optimizer="nesterov",
    lr=0.4,
    batch_size=128,
    epochs=12,
    weight_decay=5e-4,
    warmup=0.2,
    shift=2,
    flip=True,
)
PAPER = Recipe(
    optimizer="momentum",
    lr=0.1,
    batch_size=128,
    epochs=82,
    weight_decay=1e-4,
    drops=(41, 61),
    shift=4,
    flip=True,
)
PROXY = Proxy(recipe=replace(PROXY_SGD, lr=0.1), hidden=64, jitter=0.3)

SMALL_CONVNET = Learner(
    name="convnet-small",
    reads="image",
    network=partial(ConvNet, widths=(32, 64, 64), stem_pool=2),
    tuned=replace(TUNED, batch_size=64),
    paper=PAPER,
    proxy=PROXY,
)
CONVNET = Learner(
    name="convnet",
    reads="image",
    network=partial(ConvNet, widths=(64, 128, 128)),
    tuned=TUNED,
    paper=PAPER,
    small=SMALL_CONVNET,
    proxy=PROXY,
    subset=8000,
    episode_epochs=8,
)
