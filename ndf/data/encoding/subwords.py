"""Encoding texts, or pairs of texts, with a pretrained model's own tokeniser."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ndf.data.encoding.text import PAD
from ndf.data.reading import cells
from ndf.data.reading.rows import Column

SEGMENT = 1 << 24  # A token is stored as 1 + its id + this many times its segment, so that padding is 0.
BLOCK = 4096


@dataclass(frozen=True)
class SubwordEncoder:
    tokenizer: Any  # This is from Transformers.
    length: int
    fingerprint: str  # Equal ones mean equal encodings.

    def encode(self, columns: Sequence[Column]) -> Tensor:
        """Return int32 rows, padded on the right. Of several columns, the first is one side of a pair."""
        ids, counts = [], []
        for start in range(0, len(columns[0]), BLOCK):
            first, *rest = (cells.strings(column[start : start + BLOCK]).to_pylist() for column in columns)
            second = list(map(" ".join, zip(*rest, strict=True))) or None
            found = self.tokenizer(first, second, truncation=True, max_length=self.length)
            for row, tokens in enumerate(found["input_ids"]):
                segments = found["token_type_ids"][row] if "token_type_ids" in found else 0
                stored = 1 + np.array(tokens, np.int32) + SEGMENT * np.array(segments, np.int32)
                # A model cannot read nothing, which is what some tokenisers make of an empty text.
                ids.append(stored if tokens else np.array([1 + self.tokenizer.pad_token_id], np.int32))
                counts.append(len(ids[-1]))
        padded = np.full((len(counts), max(counts)), PAD, np.int32)
        padded[np.arange(padded.shape[1]) < np.array(counts)[:, None]] = np.concatenate(ids)
        return torch.from_numpy(padded)

    def keywords(self, encoded: Tensor) -> dict[str, Tensor]:
        """Turn encoded rows into what the tokeniser would have given the model."""
        assert encoded.dtype == torch.int32, "these are word ids"
        real, stored = encoded != PAD, (encoded.long() - 1).clamp_(min=0)
        found = {
            "input_ids": torch.where(real, stored % SEGMENT, self.tokenizer.pad_token_id),
            "attention_mask": real.long(),
        }
        if "token_type_ids" in self.tokenizer.model_input_names:
            found["token_type_ids"] = stored // SEGMENT
        return found
