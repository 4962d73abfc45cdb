"""Encoding texts as rows of word ids."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from ndf.data.reading import cells
from ndf.data.reading.rows import Column, Layout

PAD, UNKNOWN, FIRST_WORD = 0, 1, 2
MAX_WORDS = 20_000
MAX_LENGTH = 448

WORD_CHARACTERS = r"\pL\pM\pN'"
SYMBOL = r"[^\PS\x00-\xff]"  # This matches emoji, stars and arrows, but not signs such as $ and +.
LOOKALIKES = re.compile("[\ufb00-\ufeff\uff00-\uffef\U0001d400-\U0001d7ff]")  # ligatures and wide letters


@dataclass(frozen=True)
class Tokeniser:
    """The rules that split a text into lower-case words."""

    normalise: bool = True  # If set, the different Unicode spellings of a word are one word.
    alone: str = f"{cells.UNSPACED}|{SYMBOL}"  # Each character that this matches is a word by itself.

    def __call__(self, texts: Column | Sequence[str]) -> Column:
        """Return a list of words for each text, as a dictionary-encoded Arrow array."""
        texts = pc.replace_substring_regex(pa.array(texts, pa.large_string()), "(?i)<br ?/?>", " ")
        # The stretches between spaces repeat a lot, so the slow rules see each distinct one only once.
        stretches = pc.ascii_split_whitespace(texts)
        coded = stretches.flatten().dictionary_encode()
        distinct = coded.dictionary
        if self.normalise:
            distinct = pa.array(map(_normalised, distinct.to_pylist()), distinct.type)
        distinct = pc.replace_substring(pc.utf8_lower(distinct), "’", "'")
        spaced = pc.replace_substring_regex(distinct, f"({self.alone})|[^{WORD_CHARACTERS}]", r" \1 ")
        pieces = pc.ascii_split_whitespace(spaced)
        real = cells.is_filled(pieces.flatten())
        words = pieces.flatten().filter(real).dictionary_encode()
        offsets = np.concatenate([[0], real.cumsum()])[pieces.offsets]
        found = pa.LargeListArray.from_arrays(offsets, words).take(coded.indices)
        return pa.LargeListArray.from_arrays(found.offsets.take(stretches.offsets), found.values)


def lengths_of(tokens: Tensor) -> Tensor:
    return (tokens != PAD).sum(1)


def trimmed(tokens: Tensor) -> Tensor:
    """Cut off the padding that every row has. An accelerator keeps it, since finding it would mean a wait.

    The width is rounded up by at most an eighth, because the CPU's kernels are built anew for each shape.
    """
    if not tokens.is_cpu or torch.compiler.is_compiling():
        return tokens
    longest = int(lengths_of(tokens).max())
    return tokens[:, : longest + -longest % (1 << max(0, longest.bit_length() - 4))]


def _normalised(text: str) -> str:
    if text.isascii():
        return text
    text = LOOKALIKES.sub(lambda letter: normalize("NFKC", letter[0]), text)
    return normalize("NFC", text.replace("\ufe0f", ""))  # U+FE0F only asks for an emoji to be in colour.


@dataclass(frozen=True)
class TextEncoder:
    kind: ClassVar[str] = "text"
    vocabulary: Sequence[str]  # The commonest word is first.
    length: int
    tokeniser: Tokeniser = field(default_factory=Tokeniser)
    layout: Layout | None = field(default=None, compare=False)

    @classmethod
    def fit(cls, texts: Column) -> "TextEncoder":
        """Choose the vocabulary and the length from tokenised texts."""
        words = texts.flatten()
        codes, counts = words.indices.value_counts().flatten()
        commonest = codes.take(np.argsort(-counts.to_numpy(), kind="stable")[:MAX_WORDS])
        longest = pc.max(texts.value_lengths()).as_py()
        return cls(words.dictionary.take(commonest).to_pylist(), min(max(longest, 1), MAX_LENGTH))

    def encode(self, texts: Column) -> Tensor:
        """Turn tokenised texts into ids, padded on the right. A long text keeps its start and its end."""
        words, rows = texts.flatten(), texts.value_parent_indices().to_numpy()
        known = pc.index_in(words.dictionary, pa.array(self.vocabulary, pa.large_string()))
        lookup = (known.fill_null(UNKNOWN - FIRST_WORD).to_numpy() + FIRST_WORD).astype(np.int16)
        # A symbol that is not in the vocabulary is dropped, as punctuation is.
        lookup[(lookup == UNKNOWN) & ~cells.matches(words.dictionary, f"[{WORD_CHARACTERS}]")] = PAD
        ids = lookup[words.indices.to_numpy()]
        counts = texts.value_lengths().to_numpy() - np.bincount(rows[ids == PAD], minlength=len(texts))
        ids = ids[ids != PAD]

        kept, starts = np.ones(len(ids), bool), counts.cumsum() - counts
        for row in np.flatnonzero(counts > self.length):
            middle = starts[row] + self.length // 2
            kept[middle : middle + counts[row] - self.length] = False
        tokens = np.full((len(texts), self.length), PAD, np.int16)
        tokens[:, 0] = UNKNOWN  # A text with no words still has one token.
        tokens[np.arange(self.length) < counts[:, None]] = ids[kept]
        return torch.from_numpy(tokens)

    def unread(self, texts: Column, encoded: Tensor) -> np.ndarray:
        """Return the rows that have words, but none from the vocabulary."""
        return np.flatnonzero((encoded.amax(1).numpy() < FIRST_WORD) & (texts.value_lengths().to_numpy() > 0))

    def blank(self) -> Tensor:
        return torch.full((1, self.length), UNKNOWN, dtype=torch.int16)

    def show(self, encoded: Tensor) -> str:
        ids = encoded[encoded != PAD].tolist()
        return " ".join("[?]" if i == UNKNOWN else self.vocabulary[i - FIRST_WORD] for i in ids)
