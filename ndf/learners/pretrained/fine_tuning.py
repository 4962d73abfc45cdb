"""What the pretrained learners share: their recipes, and the network around a library's model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ndf import files
from ndf.data.encoding.encoders import Encoder
from ndf.data.encoding.images import ImageEncoder
from ndf.data.native import NativeEncoder
from ndf.errors import NdfError, first_line
from ndf.evaluating import evaluating
from ndf.learners.convnet import CONVNET
from ndf.learners.learner import Learner, Recipe, Task
from ndf.learners.lstm import LSTM

RECIPE = Recipe(optimizer="adamw", lr=2e-4, batch_size=32, epochs=3, weight_decay=0.01, warmup=0.1)
USUAL_WEIGHTS = 1e7  # The recipe's rate suits this many trained weights. A larger model needs a lower one.
MOST_LR = 1e-3
BATCH_NORM_SPEED = 5.0  # A model with batch norm takes this many times the rate.
# The head's rate is the rest's times the number of classes, since each class's weights see only its share of
# the examples. These bound that factor from below, and the rate from above.
LEAST_HEAD_SPEED, MOST_HEAD_LR = 10, 0.03
SMALLEST_IMAGE = 8


@dataclass(frozen=True, kw_only=True)
class Request:
    name: str
    classes: Sequence[str]
    image_size: int | None = None
    max_length: int | None = None
    finished: bool = False  # The model is a run's own, so its file must have the head too.

    @property
    def source(self) -> str | Path:
        """Return the model's folder, or else its name."""
        given = self.name.partition(":")[2]
        if given and (folder := Path(given).expanduser()).is_dir():
            return folder
        if not given or given.startswith((".", "/", "~")):
            raise NdfError(f"--learner {self.name} names neither a model nor a folder")
        return given

    @contextmanager
    def loading(self) -> Iterator[None]:
        try:
            yield
        except NdfError:
            raise
        except Exception as error:  # The libraries raise many types for bad files and networks.
            raise NdfError(f"cannot use --learner {self.name}: {first_line(error)}") from None


class FineTuned(nn.Module):
    """A library's `model`, behind a function that gives it encoded inputs and returns its logits."""

    def __init__(
        self, model: nn.Module, call: Callable[[Any, Tensor], Tensor], write: Callable[[Any, Path], None]
    ) -> None:
        super().__init__()
        self.model, self.call, self.write = model, call, write

    def save(self, folder: Path) -> None:
        """Write the model in its library's format."""
        self.write(self.model, folder)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.call(self.model, inputs)


def image_encoder(encoder: Encoder, side: int) -> ImageEncoder:
    assert isinstance(encoder, ImageEncoder)
    if side < SMALLEST_IMAGE:
        raise NdfError(f"--image-size must be at least {SMALLEST_IMAGE}, not {side}")
    return replace(encoder, height=side, width=side)


def pixels(images: Tensor, side: int, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """Turn uint8 images [n, h, w, c] into standardised floats [n, 3, side, side], resized as Pillow would."""
    values = images.permute(0, 3, 1, 2).float()
    if values.shape[2:] != (side, side):
        with torch.autocast(values.device.type, enabled=False):
            values = nn.functional.interpolate(values, side, mode="bicubic", antialias=True).clamp_(0, 255)
    centre, scale = 255 * values.new_tensor([mean, std])[..., None, None]
    return ((values - centre) / scale).contiguous(memory_format=torch.channels_last)


def fine_tuning(
    request: Request,
    encoder: Encoder,
    native: NativeEncoder,
    *,
    network: Callable[[], FineTuned],
    head: Callable[[Any], set[nn.Parameter]],
    sample: Tensor,
) -> Learner:
    """Try the network on the `sample`, and give it a recipe. `head` takes the library's model."""

    def trained(made: Any, in_head: bool) -> list[nn.Parameter]:
        new = head(made.model)
        return [each for each in made.parameters() if each.requires_grad and (each in new) == in_head]

    def build(_: Task) -> nn.Module:
        with request.loading():
            return network().train()

    with request.loading(), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)  # A new head starts at random.
        with evaluating(made := network()):
            made(sample)
    body = trained(made, in_head=False)
    lr = RECIPE.lr * (sum(each.numel() for each in body) / USUAL_WEIGHTS) ** -0.75
    lr *= BATCH_NORM_SPEED if any(isinstance(each, nn.BatchNorm2d) for each in made.modules()) else 1
    recipe = replace(RECIPE, lr=float(f"{min(lr, MOST_LR):.1g}"))
    speed = max(LEAST_HEAD_SPEED, min(len(request.classes), MOST_HEAD_LR / recipe.lr))
    if isinstance(native, ImageEncoder):
        assert isinstance(encoder, ImageEncoder)
        stored = min(native.height, encoder.shrunk_from) or encoder.height
        recipe, about = replace(recipe, shift=stored // 16, flip=True), {"image_size": native.height}
    else:
        about = {"max_length": native.length}
    sums = [float(each.detach().numpy().sum(dtype=float)) for each in body]
    relative = CONVNET if encoder.kind == "image" else LSTM
    return Learner(
        name=request.name,
        reads=relative.reads,
        network=build,
        tuned=recipe,
        paper=replace(recipe, warmup=None),
        fewest_steps=100,
        rehearsed_below=1000,
        grouped=encoder.kind == "text",
        small=relative.small,
        speeds=lambda made: [(1.0, trained(made, in_head=False)), (speed, trained(made, in_head=True))],
        native=native,
        about=about | {"learner_fingerprint": files.digest(sums)},
        proxy=relative.proxy,
        subset=4000,
        trial_pairs=4,
    )
