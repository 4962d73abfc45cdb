"""Raw inputs to compact tensors. An encoder is fitted on training inputs and saved with a run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from ndf.data.reading.rows import Layout

PAD, UNKNOWN, FIRST_WORD = 0, 1, 2
MAX_WORDS = 20_000
MAX_LENGTH = 448
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]"


def _words(texts: Sequence[str], unspaced: bool) -> tuple[Any, np.ndarray]:
    """Every text's lower-case words, end to end, and the row that each came from."""
    lower = pc.utf8_lower(pa.array(texts, pa.large_string()))
    if unspaced:
        lower = pc.replace_substring_regex(lower, f"({UNSPACED})", r" \1 ")
    pieces = pc.split_pattern_regex(pc.replace_substring(lower, "’", "'"), r"(<br ?/?>|[^\pL\pM\pN'])+")
    real = pc.not_equal(pieces.flatten(), "")
    return pieces.flatten().filter(real), pc.list_parent_indices(pieces).filter(real).to_numpy()


@dataclass(frozen=True)
class TextEncoder:
    kind: ClassVar[str] = "text"
    vocabulary: Sequence[str]  # commonest first
    length: int
    unspaced: bool = False  # has scripts that put no spaces between words, whose characters count as words
    layout: Layout | None = field(default=None, compare=False)

    @classmethod
    def fit(cls, raw: Sequence[str]) -> "TextEncoder":
        unspaced = bool(pc.any(pc.match_substring_regex(pa.array(raw, pa.large_string()), UNSPACED)).as_py())
        words, rows = _words(raw, unspaced)
        distinct, counts = words.value_counts().flatten()
        commonest = np.argsort(-counts.to_numpy(), kind="stable")[:MAX_WORDS]
        longest = int(np.bincount(rows, minlength=1).max())
        return cls(distinct.take(commonest).to_pylist(), min(max(longest, 1), MAX_LENGTH), unspaced)

    def encode(self, raw: Sequence[str]) -> Tensor:
        """Word ids, padded on the right. A long text keeps its start and its end, where verdicts are."""
        words, rows = _words(raw, self.unspaced)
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
