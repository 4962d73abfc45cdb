"""Raw images and texts to compact tensors. An encoder is fitted on training inputs and saved with a run."""

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ndf.errors import NdfError, first_line

PAD, UNKNOWN, FIRST_WORD = 0, 1, 2
MAX_WORDS = 20_000
MAX_LENGTH = 448
MAX_SIDE = 64
SHAPE_SAMPLE = 200

RawImage = bytes | Path


def _open_image(raw: RawImage, row: int) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(raw) if isinstance(raw, bytes) else raw)
        ImageOps.exif_transpose(image, in_place=True)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        name = f"the image in row {row}" if isinstance(raw, bytes) else raw
        raise NdfError(f"cannot read {name}: {first_line(error)}") from None
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips these instead of scaling
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image


@dataclass(frozen=True)
class ImageEncoder:
    kind: ClassVar[str] = "image"
    height: int
    width: int
    channels: int

    @classmethod
    def fit(cls, raw: Sequence[RawImage]) -> "ImageEncoder":
        """The commonest size, shrunk to MAX_SIDE; grey only if every sampled image is."""
        images = [_open_image(raw[row], row) for row in range(0, len(raw), len(raw) // SHAPE_SAMPLE + 1)]
        width, height = Counter(image.size for image in images).most_common(1)[0][0]
        shrink = min(1, MAX_SIDE / max(width, height))
        grey = all(Image.getmodebase(image.mode) == "L" for image in images)
        return cls(max(1, round(height * shrink)), max(1, round(width * shrink)), 1 if grey else 3)

    def encode(self, raw: Sequence[RawImage]) -> Tensor:
        pixels = np.empty((len(raw), self.height, self.width, self.channels), np.uint8)
        for row, item in enumerate(raw):
            image = _open_image(item, row).convert("L" if self.channels == 1 else "RGB")
            pixels[row] = np.asarray(image.resize((self.width, self.height))).reshape(pixels.shape[1:])
        return torch.from_numpy(pixels)

    def blank(self) -> Tensor:
        return torch.zeros(1, self.height, self.width, self.channels, dtype=torch.uint8)

    def show(self, encoded: Tensor) -> Image.Image:
        return Image.fromarray(encoded.cpu().squeeze(-1).numpy())


def _words(texts: Sequence[str]) -> tuple[Any, np.ndarray]:
    """Every text's lower-case words, end to end, and the row that each came from."""
    import pyarrow as pa
    import pyarrow.compute as pc

    lower = pc.utf8_lower(pa.array(texts, pa.large_string()))
    pieces = pc.split_pattern_regex(pc.replace_substring(lower, "’", "'"), r"(<br ?/?>|[^\pL\pM\pN'])+")
    real = pc.not_equal(pieces.flatten(), "")
    return pieces.flatten().filter(real), pc.list_parent_indices(pieces).filter(real).to_numpy()


@dataclass(frozen=True)
class TextEncoder:
    kind: ClassVar[str] = "text"
    vocabulary: Sequence[str]  # commonest first
    length: int

    @classmethod
    def fit(cls, raw: Sequence[str]) -> "TextEncoder":
        words, rows = _words(raw)
        distinct, counts = words.value_counts().flatten()
        commonest = np.argsort(-counts.to_numpy(), kind="stable")[:MAX_WORDS]
        longest = int(np.bincount(rows, minlength=1).max())
        return cls(distinct.take(commonest).to_pylist(), min(max(longest, 1), MAX_LENGTH))

    def encode(self, raw: Sequence[str]) -> Tensor:
        """Word ids, padded on the right. A long text keeps its start and its end, where verdicts are."""
        import pyarrow as pa
        import pyarrow.compute as pc

        words, rows = _words(raw)
        known = pc.index_in(words, pa.array(self.vocabulary, words.type))
        ids = known.fill_null(UNKNOWN - FIRST_WORD).to_numpy() + FIRST_WORD
        counts = np.bincount(rows, minlength=len(raw))
        place = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
        head = place < self.length // 2
        place = np.where(head, place, place - np.maximum(counts - self.length, 0)[rows])
        kept = head | (place >= self.length // 2)
        tokens = np.full((len(raw), self.length), PAD, np.int16)
        tokens[:, 0] = UNKNOWN  # a text with no words still has one token
        tokens[rows[kept], place[kept]] = ids[kept]
        return torch.from_numpy(tokens)

    def blank(self) -> Tensor:
        return torch.full((1, self.length), UNKNOWN, dtype=torch.int16)

    def show(self, encoded: Tensor) -> str:
        ids = encoded[encoded != PAD].tolist()
        return " ".join("[?]" if i == UNKNOWN else self.vocabulary[i - FIRST_WORD] for i in ids)


Encoder = ImageEncoder | TextEncoder
ENCODERS: dict[str, Any] = {"image": ImageEncoder, "text": TextEncoder}


def encoder_to_json(encoder: Encoder) -> dict[str, Any]:
    return {"kind": encoder.kind, **asdict(encoder)}


def encoder_from_json(saved: dict[str, Any]) -> Encoder:
    return ENCODERS[saved["kind"]](**{key: value for key, value in saved.items() if key != "kind"})
