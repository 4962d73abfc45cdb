"""`--screen`: the training labels, screened with a pretrained model's embeddings."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ndf import files, seeds
from ndf.data.cache import Entry, cached
from ndf.data.dataset import Data, Split
from ndf.data.encoding.encoders import encoder_to_json
from ndf.data.encoding.text import FIRST_WORD, PAD, TextEncoder
from ndf.devices import bfloat16_pays, clock, hardware
from ndf.errors import NdfError, first_line
from ndf.labels.screen import require_classes, screen
from ndf.progress import Progress
from ndf.selectors.screened import Screen

MODELS = {"image": "facebook/dinov2-small", "text": "sentence-transformers/all-MiniLM-L6-v2"}
SIDE = 98  # pixels
END_WORDS = 96  # A long text is cut to this many words at each end.
MOST_TOKENS = 512
CHUNK = 64

Feed = Callable[[Tensor], dict[str, Any]]  # This turns encoded inputs into the model's keywords.


def model_name(spec: str | Path, data: Data) -> str:
    if data.encoder.kind not in MODELS:
        raise NdfError(f"a pretrained encoder reads images or text, but {data.name} is a table")
    require_classes(len(data.classes))
    if (folder := Path(spec).expanduser()).is_dir():
        return str(folder)
    if isinstance(spec, Path) or spec.startswith((".", "/", "~")):
        raise NdfError(f"an encoder is auto, a Hub id or a model's folder, and there is no folder {spec}")
    return MODELS[data.encoder.kind] if spec.lower() == "auto" else spec


def screen_data(
    data: Data, name: str, device: torch.device, progress: Progress, one_thread: bool = False
) -> Screen:
    """With `one_thread`, it is charged the time of all its threads, to stand beside runs that have one."""
    embeddings, about = embed_data(data, name, device, progress)
    start = clock(device)
    found = screen(embeddings, data.train.labels)
    seconds = (about["seconds"] + clock(device) - start) * (about["threads"] if one_thread else 1)
    progress.say(f"Screening with {name} leaves out {found.left_out:,} of {len(found.keep):,} examples.")
    return replace(found, seconds=seconds, source=about["source"])


def embed_data(data: Data, name: str, device: torch.device, progress: Progress) -> tuple[Tensor, Any]:
    """Embeddings are cached with the time that they took, so a later run is charged the same."""
    model, feed = _load(name, data)
    weights = [float(each.detach().numpy().sum(dtype=float)) for each in model.parameters()]
    fed = [torch.as_tensor(each).tolist() for each in feed(data.train.inputs[:2]).values()]
    source = files.digest([weights, fed, encoder_to_json(data.encoder)])

    def embed() -> Entry:
        start, width = clock(device), torch.get_num_threads() if device.type == "cpu" else 1
        embeddings = _embeddings(model.to(device), feed, data, progress)
        about = {"seconds": clock(device) - start, "threads": width, "source": source}
        return {"embeddings": embeddings}, about

    inputs = Split(data.train.inputs, torch.empty(0)).fingerprint()  # The cache key leaves out the labels.
    tensors, about = cached([source, inputs, hardware(device)], embed)
    return tensors["embeddings"], about


def _load(name: str, data: Data) -> tuple[Any, Feed]:
    try:
        import transformers
    except ImportError:
        raise NdfError("a pretrained encoder needs the optional extra: pip install transformers") from None
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    safe: dict[str, Any] = {"trust_remote_code": False}
    try:
        with seeds.borrowed(0, torch.device("cpu")):  # Weights that the file lacks start at random.
            model, loaded = transformers.AutoModel.from_pretrained(
                name, dtype=torch.float32, output_loading_info=True, **safe
            )
        if missing := sorted(key for key in loaded["missing_keys"] if not key.startswith("pooler")):
            raise NdfError(f"its file has no weights for {missing[0]}")
        if isinstance(data.encoder, TextEncoder):
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, **safe)
            feed = _texts(tokenizer, data.encoder.vocabulary)
        else:
            processor = transformers.AutoImageProcessor.from_pretrained(name, **safe)
            feed = _images(processor.image_mean, processor.image_std)
        _embedded(model.eval(), feed(data.train.inputs[:2]))
    except Exception as error:  # The library raises many types for bad files and networks.
        raise NdfError(f"cannot screen {data.encoder.kind}s with {name}: {first_line(error)}") from None
    finally:
        transformers.logging.set_verbosity(verbosity)
    return model, feed


def _images(mean: Sequence[float], spread: Sequence[float]) -> Feed:
    def feed(images: Tensor) -> dict[str, Any]:
        pixels = torch.nn.functional.interpolate(images.permute(0, 3, 1, 2) / 255, SIDE, mode="bicubic")
        centre, scale = pixels.new_tensor([mean, spread])[..., None, None]
        return {"pixel_values": (pixels.clamp_(0, 1) - centre) / scale, "interpolate_pos_encoding": True}

    return feed


def _texts(tokenizer: Any, vocabulary: Sequence[str]) -> Feed:
    def feed(rows: Tensor) -> dict[str, Any]:
        known = ([vocabulary[i] for i in row if i >= 0] for row in (rows - FIRST_WORD).tolist())
        texts = [" ".join(words[:END_WORDS] + words[END_WORDS:][-END_WORDS:]) for words in known]
        limit = min(MOST_TOKENS, tokenizer.model_max_length)
        tokens = tokenizer(texts, padding=True, truncation=True, max_length=limit, return_tensors="pt")
        return dict(tokens.to(rows.device))

    return feed


@torch.no_grad()
def _embedded(model: Any, inputs: dict[str, Any]) -> Tensor:
    """The first token, which most models sum up in, beside the mean of all."""
    with torch.autocast(model.device.type, torch.bfloat16, enabled=bfloat16_pays(model.device, CHUNK, CHUNK)):
        states = model(**inputs).last_hidden_state.float()
    if states.ndim == 4:  # A convnet gives feature maps, whose positions then serve as tokens.
        states = states.flatten(2).mT
    real = inputs.get("attention_mask", torch.ones_like(states[..., 0]))[..., None]
    return torch.cat([states[:, 0], (states * real).sum(1) / real.sum(1).clamp(min=1)], 1).cpu()


def _embeddings(model: Any, feed: Feed, data: Data, progress: Progress) -> Tensor:
    inputs, parts = data.train.inputs, []
    order = torch.arange(len(inputs))
    if isinstance(data.encoder, TextEncoder):  # Texts of similar length need little padding.
        order = (inputs != PAD).sum(1).argsort(stable=True)
    for done, rows in enumerate(chunks := order.split(CHUNK), 1):
        parts.append(_embedded(model, feed(inputs[rows].to(model.device))))
        progress.update("Screening", done, len(chunks))
    return torch.cat(parts)[order.argsort()]
