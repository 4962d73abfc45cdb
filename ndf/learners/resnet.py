"""ResNet-32 and ResNet-18 for 32×32 images (He et al. 2016)."""

from dataclasses import replace
from functools import partial

from torch import Tensor, nn

from ndf.learners.convnet import CONVNET, PAPER
from ndf.learners.learner import Pixels, Task


def _conv(before: int, after: int, size: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(before, after, size, stride, padding=size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(after))


class Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = 1 if before == after else 2
        self.residual = nn.Sequential(
            _conv(before, after, 3, stride), nn.ReLU(inplace=True), _conv(after, after, 3)
        )
        self.shortcut = nn.Identity() if stride == 1 else _conv(before, after, 1, stride)

    def forward(self, maps: Tensor) -> Tensor:
        return self.residual(maps).add_(self.shortcut(maps)).relu_()


def resnet(task: Task, widths: tuple[int, ...], blocks: int) -> nn.Module:
    channels = [widths[0], *(width for width in widths for _ in range(blocks))]
    return nn.Sequential(
        Pixels(task.sample),
        _conv(task.sample.shape[-1], widths[0], 3),
        nn.ReLU(inplace=True),
        *map(Block, channels, channels[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(widths[-1], task.classes),
    )


# The ResNets share the convnet's proxy and its defaults for stage one.
RESNET32 = replace(
    CONVNET,
    name="resnet32",
    network=partial(resnet, widths=(16, 32, 64), blocks=5),
    tuned=replace(CONVNET.tuned, lr=0.2, epochs=30, shift=4),
)
RESNET18 = replace(
    RESNET32,
    name="resnet18",
    network=partial(resnet, widths=(64, 128, 256, 512), blocks=2),
    paper=replace(PAPER, epochs=205, weight_decay=5e-4, drops=()),  # Lee 2020: 80k steps at a fixed rate
)
