"""A second encoding of the examples, which is a pretrained learner's own.

The first stays beside it, so the split, the proxies, the screen and the reports are the same for any learner.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
from torch import Tensor

from ndf.data.cache import cache_path, cached
from ndf.data.dataset import Data, Split
from ndf.data.decoding import image_column
from ndf.data.encoding.encoders import Encoder, encoder_to_json
from ndf.data.encoding.images import ImageEncoder
from ndf.data.encoding.subwords import SubwordEncoder
from ndf.data.reading.rows import Rows
from ndf.data.stored_images import StoredImages
from ndf.data.tables.columns import matching_inputs
from ndf.errors import NdfError
from ndf.progress import Progress

NativeEncoder = ImageEncoder | SubwordEncoder
BLOCK = 256  # Large images are decoded this many at a time.


def encode_native(rows: Rows, encoder: Encoder, native: NativeEncoder) -> Tensor:
    names = matching_inputs(rows, encoder.kind, encoder.layout)
    if isinstance(native, SubwordEncoder):
        return native.encode([rows.columns[name] for name in names])
    return native.encode(image_column(rows, names[0]), rows.names.tolist())


def with_native(data: Data, native: NativeEncoder, progress: Progress) -> Data:
    """Images are stored no larger than they came, since the network can enlarge a batch."""
    if isinstance(native, ImageEncoder) and isinstance(data.encoder, ImageEncoder):
        if not (side := min(native.height, data.encoder.shrunk_from)):
            return data
        native = replace(native, height=side, width=side)

    def added(split: Split, name: str) -> Split:
        def read() -> Rows:
            if len(rows := data.read_rows(name)) != len(split):
                raise NdfError(f"the {name} rows of {data.name} have changed; `data.take` makes a subset")
            return rows

        def blocks() -> Iterator[Tensor]:
            rows = read()
            for start in range(0, len(rows), BLOCK):
                block = np.arange(start, min(start + BLOCK, len(rows)))
                yield encode_native(rows.take(block), data.encoder, native)
                progress.update("Resizing the images", int(block[-1]) + 1, len(rows))

        # The first encoding shows a change to a linked image, or to the choice of rows.
        key = [data.stamp(), name, Split(split.inputs, split.labels[:0]).fingerprint()]
        if isinstance(native, ImageEncoder):
            path = cache_path([*key, encoder_to_json(native)], "pixels")
            shape = (len(split), *native.blank().shape[1:])
            return replace(split, native=StoredImages.at(path, shape, blocks))
        found, _ = cached(
            [*key, native.fingerprint], lambda: ({"tokens": encode_native(read(), data.encoder, native)}, {})
        )
        return replace(split, native=found["tokens"])

    return replace(
        data, train=added(data.train, "train"), load_test=cache(lambda: added(data.load_test(), "test"))
    )
