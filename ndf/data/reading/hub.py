"""Hub ids, and folders that only the `datasets` library can open."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from ndf.data.reading.formats import from_arrow
from ndf.data.reading.memory import require_room
from ndf.data.reading.rows import Rows
from ndf.errors import NdfError, first_line

PATIENCE = 5  # seconds
OFFLINE = "to work offline, give a folder that holds its files"


def require_reachable(name: str) -> None:
    """One try, since `datasets` would retry for minutes."""
    from huggingface_hub import HfApi
    from huggingface_hub.errors import RepositoryNotFoundError

    try:
        HfApi().dataset_info(name, timeout=PATIENCE)
    except RepositoryNotFoundError:
        raise NdfError(f"{name} is neither a path nor a data set that you can read on the Hub") from None
    except Exception as error:  # each HTTP client has its own types
        raise NdfError(f"cannot reach the Hub for {name}: {first_line(error)}; {OFFLINE}") from None


def open_dataset(place: Path | str) -> Any:
    import datasets

    if isinstance(place, str):
        require_reachable(place)
    datasets.disable_progress_bars()
    datasets.logging.set_verbosity(datasets.logging.CRITICAL)
    try:
        builder = datasets.load_dataset_builder(str(place))
    except Exception as error:  # the library raises many unrelated types for bad files and networks
        raise NdfError(f"cannot read {place}: {first_line(error)}") from None
    if builder.name == "csv":  # or the texts "NA" and "null" would go missing
        builder.config.keep_default_na, builder.config.na_values = False, [""]
    return builder


def read_split(builder: Any, place: Path | str, split: str) -> Rows:
    where = f"the {split} split of {place}"
    if split in (builder.info.splits or {}):
        require_room(where, builder.info.splits[split].num_bytes or 0)
    try:
        # Streaming opens this split's files alone, and leaves no second copy beside our cache.
        stream, batches, size = builder.as_streaming_dataset(split), [], 0
        for batch in stream.with_format("arrow").iter(batch_size=10_000):
            batches.append(batch)
            require_room(f"the start of {where}", size := size + batch.nbytes)
        table = pa.concat_tables(batches)
    except NdfError:
        raise
    except Exception as error:
        raise NdfError(f"cannot read {where}: {first_line(error)}") from None
    if stream.features:
        table = table.replace_schema_metadata(stream.features.arrow_schema.metadata)
    return from_arrow(table, where, Path())
