"""`--learner timm:NAME`: an image classifier from timm."""

from pathlib import Path
from typing import Any

import timm
from safetensors.torch import save_file
from torch import Tensor, nn

from ndf import files
from ndf.data.encoding.encoders import Encoder
from ndf.learners.learner import Learner
from ndf.learners.pretrained.fine_tuning import FineTuned, Request, fine_tuning, image_encoder, pixels

WEIGHTS, CONFIG = "model.safetensors", "config.json"


def learner(request: Request, encoder: Encoder) -> Learner:
    source = request.source
    name = f"local-dir:{source}" if isinstance(source, Path) else source
    if "/" in name and ":" not in name:
        name = f"hf-hub:{name}"
    with request.loading():
        if request.finished and not Path(source, WEIGHTS).is_file():
            raise ValueError(f"it has no {WEIGHTS}")
        if request.finished and files.read_json(Path(source, CONFIG))["label_names"] != list(request.classes):
            raise ValueError("its classes are not the run's")
        own: Any = timm.create_model(name).pretrained_cfg
    side, mean, std = request.image_size or own["input_size"][-1], own["mean"], own["std"]
    native = image_encoder(encoder, side)
    arguments: dict[str, Any] = {"img_size": side} if own.get("fixed_input_size") else {}

    def call(model: Any, images: Tensor) -> Tensor:
        return model(pixels(images, side, mean, std))

    def network() -> FineTuned:
        model = timm.create_model(name, pretrained=True, num_classes=len(request.classes), **arguments)
        return FineTuned(model, call, save)

    def save(model: Any, folder: Path) -> None:
        # timm's own transforms then resize the whole image, as training does.
        reading = {"input_size": (3, side, side), "crop_pct": 1.0, "crop_mode": "squash"}
        model.pretrained_cfg = {key: value for key, value in own.items() if not key.startswith("test_")}
        model.pretrained_cfg |= reading | {"interpolation": "bicubic"}
        about = {"label_names": list(request.classes)}
        timm.models._hub.save_config_for_hf(model, folder / CONFIG, about, arguments)
        save_file({key: tensor.contiguous() for key, tensor in model.state_dict().items()}, folder / WEIGHTS)

    return fine_tuning(request, encoder, native, network=network, head=_head, sample=native.blank())


def _head(model: Any) -> set[nn.Parameter]:
    found = model.get_classifier()  # A distilled model has two.
    return set(nn.ModuleList(found if isinstance(found, tuple) else [found]).parameters())
