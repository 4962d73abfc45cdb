"""Reading a stream a part at a time, through any workers and ranks, so that all ranks hold the same part."""

import io
import pickle
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader

from ndf import seeds
from ndf.errors import NdfError
from ndf.loader.reader import Reader
from ndf.ranks import Ranks

BLOCK = 64  # A worker sends this many examples at a time.
COMPARED = 32  # This many examples show whether the ranks' streams are the same.


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A tensor's own pickle is slow, and holds the whole of any larger tensor that it is a row of."""
        if type(value) is torch.Tensor and value.is_cpu and value.layout == torch.strided:
            if value.dtype == torch.bfloat16:
                return torch.Tensor.bfloat16, (value.float(),)
            return torch.from_numpy, (value.numpy(force=True),)
        return NotImplemented


def _packed(examples: list[Any]) -> bytes:
    """Bytes are sent between processes, since each tensor in shared memory would hold a file open."""
    _Pickler(file := io.BytesIO()).dump(examples)
    return file.getvalue()


def _same(first: list[Any], second: list[Any]) -> bool:
    ours, theirs = (tree_leaves(each[:COMPARED]) for each in (first, second))
    return len(ours) == len(theirs) and all(
        _packed([a]) == _packed([b]) or np.array_equal(a, b) for a, b in zip(ours, theirs, strict=True)
    )


class Arrivals:
    """The examples of a stream, which starts again whenever it ends. Equal seeds give equal parts."""

    def __init__(self, stream: Any, options: dict[str, Any], buffer: int, seed: int) -> None:
        self.stream, self.seed, self.ranks = stream, seed, Ranks.current()
        self.loader: DataLoader[Any] | None = None
        if workers := options.get("num_workers"):
            # The workers read the whole of the next part while the learner trains on this one.
            ahead: dict[str, Any] = {
                "prefetch_factor": -(-buffer // (BLOCK * workers)),
                "persistent_workers": False,
            }
            own: dict[str, Any] = {"collate_fn": _packed, "generator": seeds.generator(seed, "stream")}
            self.loader = DataLoader(stream, BLOCK, **options | ahead | own)
        self.seekable = not workers and hasattr(stream, "state_dict") and hasattr(stream, "load_state_dict")
        self.shared = self.ranks.count == 1  # Every rank's stream is the whole one, and not a shard of it.
        self.parts = self.passes = 0
        self.rest: Iterator[Any] | None = None
        self.empty = True  # The current pass has given nothing yet.

    def take(self, count: int) -> list[Any]:
        """Return the next part. `count` is a multiple of the number of ranks."""
        self.parts += 1
        with Reader.borrowed_randomness(seeds.derive(self.seed, "stream", self.parts)):
            if self.shared:
                return self._read(count)
            own = self._read(count // self.ranks.count)
            shards = [pickle.loads(each) for each in self.ranks.collect(_packed(own))]
            self.shared = self.parts == 1 and all(_same(shards[0], each) for each in shards[1:])
            return own + self._read(count - len(own)) if self.shared else list(chain(*shards))

    def _read(self, count: int) -> list[Any]:
        examples: list[Any] = []
        while (had := len(examples)) < count:
            if self.rest is None:
                self.rest = self._new_pass()
            examples += islice(self.rest, count - had)
            self.empty = self.empty and len(examples) == had
            if len(examples) < count:
                if self.empty:
                    fault = (
                        "has ended, and cannot start again; pass fewer steps" if self.passes else "is empty"
                    )
                    raise NdfError(f"the stream {fault}")
                self.rest, self.empty, self.passes = None, True, self.passes + 1
        return examples

    def _new_pass(self) -> Iterator[Any]:
        if self.passes and hasattr(self.stream, "set_epoch"):
            self.stream.set_epoch(self.passes)
        if self.loader is None:
            return iter(self.stream)
        return chain.from_iterable(map(pickle.loads, self.loader))

    def place(self) -> dict[str, Any] | None:
        """Say where every rank's stream stands, or return None if the stream cannot be put back there."""
        if not self.seekable:
            return None
        streams = self.ranks.collect([self.passes, self.stream.state_dict()])
        return {"parts": self.parts, "shared": self.shared, "streams": streams}

    def seek(self, place: dict[str, Any]) -> None:
        self.passes, state = place["streams"][self.ranks.rank]
        self.parts, self.shared, self.empty = place["parts"], place["shared"], False
        self.stream.load_state_dict(state)
