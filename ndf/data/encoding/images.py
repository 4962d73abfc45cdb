"""Encoding images as uint8 pixels of one size."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from ndf.data.reading.rows import ENOUGH, Layout, Say, silent
from ndf.errors import NdfError, first_line

MAX_SIDE = 64
SAMPLE = 200  # The size is chosen from this many images.
CHUNK = 64
DEEP_MODES = ("I", "F")  # Pillow's modes for more than 8 bits a pixel start with these letters.
USUAL_MAXIMA = (1, 255, 4095, 65535)

NO_DATA = (-9999, -32768)
FAR = 20  # An outlier lies this many times the spread of the other levels beyond them.

RawImage = Any  # It is a path, encoded bytes or a buffer of them, an array, or a Pillow image.


@contextmanager
def _opened(raw: RawImage, row: int) -> Iterator[Image.Image]:
    """Open an image. Pillow decodes on first use, so a damaged file may fail anywhere in the block."""
    if isinstance(raw, np.ndarray):
        yield Image.fromarray(raw)
        return
    try:
        if isinstance(raw, Image.Image):
            yield raw.copy()
            return
        with Image.open(raw if isinstance(raw, Path) else io.BytesIO(raw)) as image:
            yield image
    except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError) as error:
        name = raw if isinstance(raw, Path) else f"the image in row {row}"
        cause = "it is not an image" if isinstance(error, UnidentifiedImageError) else first_line(error)
        raise NdfError(f"cannot read {name}: {cause}") from None


def _size_and_mode(raw: RawImage, row: int) -> tuple[tuple[int, int], str]:
    """Return the upright size and the mode, which most formats give without being decoded."""
    with _opened(raw, row) as image:
        turned = image.format != "PNG" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return image.size[::-1] if turned else image.size, image.mode


def _range(values: np.ndarray) -> list[float]:
    """Return the lowest and highest pixel, or nothing. No-data marks and far outliers do not count."""
    levels = np.unique(values).astype(np.float64)
    levels = levels[(np.abs(levels) < 1e30) & ~np.isin(levels, NO_DATA)]
    if len(levels) >= ENOUGH:
        low, high = levels[len(levels) // 20], levels[-1 - len(levels) // 20]
        levels = levels[(levels >= low - FAR * (high - low)) & (levels <= high + FAR * (high - low))]
    return [float(levels[0]), float(levels[-1])] if len(levels) else []


def _scaled(values: np.ndarray, low: float, high: float) -> np.ndarray:
    scaled = (values.astype(np.float32).clip(low, high if high > low else low + 1) - low) * (
        255 / (high - low or 1)
    )
    return np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)


def _is_deep_stack(raw: Sequence[RawImage]) -> bool:
    """Tell whether the images are one array of some other type than uint8."""
    return isinstance(raw, np.ndarray) and raw.ndim > 2 and raw.dtype != np.uint8


def _is_ordinary(stack: np.ndarray) -> bool:
    return bool(0 <= stack.min() <= stack.max() <= 255)


@dataclass(frozen=True)
class ImageEncoder:
    kind: ClassVar[str] = "image"
    height: int
    width: int
    channels: int
    # For each of DEEP_MODES, these values become black and white. None keeps the top 8 of 16 bits.
    ranges: Mapping[str, Sequence[float]] | None = field(default_factory=dict)
    layout: Layout | None = field(default=None, compare=False)
    shrunk_from: int = field(default=0, compare=False)  # This was the longer side, if it was too long.

    @classmethod
    def fit(cls, raw: Sequence[RawImage], say: Say = silent) -> "ImageEncoder":
        """Choose the commonest size, or the median if none is common, and grey only if all images are."""
        ranges: dict[str, Sequence[float]] = {}
        if _is_deep_stack(raw):
            if not _is_ordinary(stack := np.asarray(raw)):
                ranges["F"] = _range(stack) or [0, 1]
            raw = list(np.zeros_like(stack[:2], np.uint8))  # Only their shape matters from here on.
        sample = {row: _size_and_mode(raw[row], row) for row in range(0, len(raw), len(raw) // SAMPLE + 1)}
        sizes = [size for size, _ in sample.values()]
        width: float
        height: float
        (width, height), count = Counter(sizes).most_common(1)[0]
        if count <= max(1, len(sizes) // 10):
            width, height = np.median(sizes, axis=0).tolist()
        shrink = min(1, MAX_SIDE / max(width, height))
        size = max(1, round(height * shrink)), max(1, round(width * shrink))
        if shrink < 1:
            say(f"Shrank the images from {width:.0f}×{height:.0f} pixels to {size[1]}×{size[0]}.")
            say("A pretrained learner, such as --learner timm:resnet18, reads them at its own size instead.")

        modes = {row: mode for row, (_, mode) in sample.items()}
        if isinstance(raw[0], Path) and all(Image.getmodebase(mode) == "L" for mode in modes.values()):
            # Loose files often mix grey with colour, so a sample is not enough.
            modes = {row: _size_and_mode(item, row)[1] for row, item in enumerate(raw)}
        for row in (row for row, mode in modes.items() if mode[0] in DEEP_MODES):
            with _opened(raw[row], row) as image:
                if ends := [*_range(np.asarray(image)), *ranges.get(image.mode[0], ())]:
                    ranges[image.mode[0]] = [min(ends), max(ends)]
        for low, high in ranges.values():
            say(f"Scaled pixel values from {low:g} (black) to {high:g} (white).")
        grey = all(Image.getmodebase(mode) == "L" for mode in modes.values())
        return cls(*size, 1 if grey else 3, ranges, shrunk_from=round(max(width, height)) * (shrink < 1))

    def check_scale(self, raw: Sequence[RawImage], where: str, say: Say) -> None:
        """Note new images whose pixels are on another scale than training's were."""
        if not self.ranges:
            return
        found: dict[str, list[float]] = {}
        for row in range(0, len(raw), len(raw) // SAMPLE + 1):
            if _is_deep_stack(raw):
                found.setdefault("F", []).extend(_range(np.asarray(raw[row])))
                continue
            with _opened(raw[row], row) as image:
                if image.mode[0] in self.ranges:
                    found.setdefault(image.mode[0], []).extend(_range(np.asarray(image)))
        for mode, (low, high) in self.ranges.items():
            if ends := found.get(mode):
                least, most, span = min(ends), max(ends), high - low
                if least < low - span or most > high + span or most - least < span / 50:
                    say(
                        f"The pixels of {where} run from {least:g} to {most:g}, but training's ran from "
                        f"{low:g} to {high:g}; put them on the same scale, or the answers will be wrong."
                    )

    def encode(self, raw: Sequence[RawImage], rows: Sequence[int] | None = None) -> Tensor:
        """Decode and resize the images. Error messages number them by `rows`."""
        if _is_deep_stack(raw):
            raw = self.eight_bit_stack(np.asarray(raw))
        pixels = np.empty((len(raw), self.height, self.width, self.channels), np.uint8)
        if isinstance(raw, np.ndarray) and (*raw.shape, 1)[:4] == pixels.shape:
            pixels[:] = raw.reshape(pixels.shape)
            return torch.from_numpy(pixels)

        def fill(start: int) -> None:
            for place in range(start, min(start + CHUNK, len(raw))):
                with _opened(raw[place], place if rows is None else rows[place]) as image:
                    pixels[place] = np.asarray(self._converted(image)).reshape(pixels.shape[1:])

        # Pillow releases the GIL while it decodes, but threads pay off only for larger images.
        with ThreadPoolExecutor(torch.get_num_threads() if max(pixels.shape[1:3]) >= MAX_SIDE else 1) as pool:
            list(pool.map(fill, range(0, len(raw), CHUNK)))
        return torch.from_numpy(pixels)

    def eight_bit_stack(self, stack: np.ndarray) -> Any:
        if stack.dtype == np.uint8:
            return stack
        if self.ranges and (ends := self.ranges.get("F") or self.ranges.get("I")):
            return _scaled(stack, *ends)
        if not _is_ordinary(stack):
            raise NdfError(
                f"the images run from {stack.min():g} to {stack.max():g}; "
                "this model needs pixels from 0 to 1, or 0 to 255"
            )
        return np.rint(stack * (255.0 if stack.max() <= 1 else 1)).astype(np.uint8)

    def _converted(self, image: Image.Image) -> Image.Image:
        side = max(self.width, self.height)
        image.draft(None, (side, side))  # JPEG can decode straight to a fraction of its size.
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode[0] in DEEP_MODES:
            image = self._eight_bit(image)
        if image.has_transparency_data:  # Black strokes on a clear background would come out all black.
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("L" if self.channels == 1 else "RGB").resize((self.width, self.height))

    def _eight_bit(self, image: Image.Image) -> Image.Image:
        """Scale the pixels to 0 to 255, since Pillow's own conversion clips them."""
        values = np.asarray(image)
        if self.ranges is None:
            return Image.fromarray((values >> 8).astype(np.uint8)) if image.mode.startswith("I;16") else image
        if image.mode[0] in self.ranges:
            low, high = self.ranges[image.mode[0]]
        else:  # Training had no such image, so the smallest usual range that holds this one is used.
            low, high = _range(values) or (0, 0)
            low, high = min(low, 0), next((top for top in USUAL_MAXIMA if high <= top), high)
        return Image.fromarray(_scaled(values, low, high))

    def blank(self) -> Tensor:
        return torch.zeros(1, self.height, self.width, self.channels, dtype=torch.uint8)

    def show(self, encoded: Tensor) -> Image.Image:
        return Image.fromarray(encoded.cpu().squeeze(-1).numpy())
