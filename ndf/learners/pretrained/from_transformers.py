"""`--learner hf:ID`: a text or image classifier from Transformers."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
import transformers
from torch import Tensor, nn

from ndf import files
from ndf.data.encoding.encoders import Encoder
from ndf.data.encoding.subwords import SubwordEncoder
from ndf.data.encoding.text import lengths_of
from ndf.errors import NdfError
from ndf.learners.learner import Learner
from ndf.learners.pretrained.fine_tuning import FineTuned, Request, fine_tuning, image_encoder, pixels

MOST_TOKENS = 512  # This is the default limit, where the model's own is higher.
NO_CODE: dict[str, Any] = {"trust_remote_code": False}
# A model's configuration may name a kernel on the Hub for these, which is code too.
NO_KERNELS: dict[str, Any] = {"attn_implementation": None, "experts_implementation": None}


@contextmanager
def quietly() -> Iterator[None]:
    """Silence the library's warnings about a new head, and its progress bars."""
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def learner(request: Request, encoder: Encoder) -> Learner:
    with request.loading(), quietly():
        config = transformers.AutoConfig.from_pretrained(request.source, **NO_CODE, **NO_KERNELS)
        if request.finished and list(config.id2label.values()) != list(request.classes):
            raise ValueError("its classes are not the run's")
        config.id2label = dict(enumerate(request.classes))
        config.label2id = {name: number for number, name in config.id2label.items()}
        config.problem_type = "single_label_classification"
        return (_for_text if encoder.kind == "text" else _for_images)(request, encoder, config)


def _loaded(kind: Any, request: Request, config: Any) -> Any:
    with quietly():
        model, found = kind.from_pretrained(
            request.source,
            config=config,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            use_safetensors=request.finished or None,
            **NO_CODE,
            **NO_KERNELS,
        )
    lacking = {*found["missing_keys"], *(key for key, *_ in found["mismatched_keys"])}
    new = set() if request.finished else _head(model)
    needed = (name for name, each in model.named_parameters() if each not in new)
    if name := next((n for n in needed if n in lacking and (request.finished or "pooler" not in n)), None):
        raise ValueError(f"its file has no weights for {name}")
    return model


def _head(model: Any) -> set[nn.Parameter]:
    return set(model.parameters()) - set(model.base_model.parameters())


def _save(processor: Any, model: Any, folder: Path) -> None:
    with quietly():
        weights = {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
        model.save_pretrained(folder, state_dict=weights)
        processor.save_pretrained(folder)


def _for_text(request: Request, encoder: Encoder, config: Any) -> Learner:
    kind = transformers.AutoModelForSequenceClassification
    if type(config) not in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        raise ValueError(f"a {config.model_type} model cannot classify texts")
    tokenizer = transformers.AutoTokenizer.from_pretrained(request.source, **NO_CODE)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ValueError("it has no tokeniser")
    if tokenizer.pad_token is None:  # Language models have none.
        tokenizer.pad_token = tokenizer.eos_token
    config.pad_token_id, config.use_cache = tokenizer.pad_token_id, False
    limit = min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", None) or 1 << 30)
    least = tokenizer.num_special_tokens_to_add(pair=True) + 2
    if not least <= (length := request.max_length or min(limit, MOST_TOKENS)) <= limit:
        raise NdfError(f"--max-length must be from {least} to {limit:,} for {request.name}, not {length}")
    rules = tokenizer.backend_tokenizer.to_str() if tokenizer.is_fast else tokenizer.get_vocab()
    tokenizer.model_max_length, tokenizer.padding_side = length, "right"
    native = SubwordEncoder(tokenizer, length, files.digest([rules, tokenizer.model_input_names, length]))

    def call(model: Any, tokens: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():  # The wait for a GPU costs far less than the padding would.
            tokens = tokens[:, : int(lengths_of(tokens).max())]
        return model(**native.keywords(tokens)).logits

    def network() -> FineTuned:
        model = _loaded(kind, request, config)
        # The word embeddings are up to half of the weights, and a batch touches almost none of them.
        model.get_input_embeddings().requires_grad_(False)
        return FineTuned(model, call, partial(_save, tokenizer))

    sample = native.encode([pa.array(["", "a " * min(length, MOST_TOKENS)])])
    return fine_tuning(request, encoder, native, network=network, head=_head, sample=sample)


def _for_images(request: Request, encoder: Encoder, config: Any) -> Learner:
    kind = transformers.AutoModelForImageClassification
    if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        raise ValueError(f"a {config.model_type} model cannot classify images")
    if config.model_type == "timm_wrapper":
        raise ValueError(f"it is one of timm's, so name it as timm:{request.source}")
    own = transformers.AutoImageProcessor.from_pretrained(request.source, **NO_CODE)
    size = own.crop_size if getattr(own, "do_center_crop", None) else own.size
    side = request.image_size or size.get("height") or size.get("shortest_edge")
    mean, std = (own.image_mean, own.image_std) if own.do_normalize else ([0.0] * 3, [1.0] * 3)
    native = image_encoder(encoder, side)

    def call(model: Any, images: Tensor) -> Tensor:
        return model(pixel_values=pixels(images, side, mean, std)).logits

    def network() -> FineTuned:
        return FineTuned(_resized(_loaded(kind, request, config), side), call, partial(_save, processor))

    # This one resizes the whole image, as training does. Others crop it.
    processor = transformers.ViTImageProcessor(
        size={"height": side, "width": side}, resample=3, image_mean=mean, image_std=std, do_convert_rgb=True
    )
    return fine_tuning(request, encoder, native, network=network, head=_head, sample=native.blank())


def _resized(model: Any, side: int) -> Any:
    """Give a vision transformer position embeddings for this size, so that its saved copy reads that size."""
    embeddings: Any = getattr(model.base_model, "embeddings", None)
    positions = getattr(embeddings, "position_embeddings", None)
    if not isinstance(positions, nn.Parameter) or model.config.image_size == side:
        return model
    resized = type(model)(type(model.config).from_dict(model.config.to_dict() | {"image_size": side}))
    with torch.no_grad():
        wanted = resized.base_model.embeddings.position_embeddings
        positions.data = embeddings.interpolate_pos_encoding(wanted, side, side)
    resized.load_state_dict(model.state_dict())
    return resized
