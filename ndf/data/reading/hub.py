"""Reading Hub ids, and folders that only the `datasets` library can open."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from ndf.data.reading.formats import from_arrow
from ndf.data.reading.mapped import BATCH, has_images, mapped
from ndf.data.reading.memory import require_room
from ndf.data.reading.rows import Rows, listed
from ndf.errors import NdfError, first_line

TIMEOUT_SECONDS = 5


@contextmanager
def _reading(what: object) -> Iterator[None]:
    try:
        yield
    except NdfError:
        raise
    except Exception as error:  # The library raises many unrelated types for bad files and networks.
        raise NdfError(f"cannot read {what}: {first_line(error)}") from None


def open_dataset(place: Path | str, config: str | None, data_files: Any = None) -> Any:
    """Return the library's builder for a folder or a Hub id."""
    import datasets
    from huggingface_hub import HfApi
    from huggingface_hub.errors import RepositoryNotFoundError

    datasets.disable_progress_bars()
    datasets.logging.set_verbosity(datasets.logging.CRITICAL)
    if isinstance(place, str):
        try:  # The Hub gets one try, since `datasets` would retry for minutes.
            HfApi().dataset_info(place, timeout=TIMEOUT_SECONDS)
        except RepositoryNotFoundError:
            raise NdfError(f"{place} is neither a path nor a data set that you can read on the Hub") from None
        except Exception as error:  # Each HTTP client has its own types.
            return _open_cached(place, config, first_line(error))
    with _reading(place):
        try:
            return datasets.load_dataset_builder(str(place), name=config, data_files=data_files)
        except ValueError:
            configs = datasets.get_dataset_config_names(str(place))
            if config not in configs and (config or len(configs) > 1):
                raise NdfError(
                    f"pass --config with one of the configs of {place}: {listed(configs)}"
                ) from None
            raise


def _open_cached(name: str, config: str | None, cause: str) -> Any:
    """Open the copy that `datasets.load_dataset` or `hf download` left on this machine."""
    from datasets.packaged_modules.cache.cache import Cache
    from huggingface_hub import snapshot_download

    try:
        return Cache(
            repo_id=name, dataset_name=name.split("/")[-1], config_name=config, version="auto", hash="auto"
        )
    except ValueError as error:
        if "configs in the cache" in str(error) or "configurations in the cache" in str(error):
            choices = next(line for line in str(error).splitlines() if "in the cache" in line).partition(
                ": "
            )[2]
            raise NdfError(f"pass --config with one of the cached configs of {name}: {choices}") from None
    with suppress(OSError, NdfError):
        return open_dataset(Path(snapshot_download(name, repo_type="dataset", local_files_only=True)), config)
    raise NdfError(f"cannot reach the Hub for {name}: {cause}; to work offline, give a folder of its files")


def read_split(builder: Any, place: Path | str, split: str, encoding: str | None) -> Rows:
    where = f"the {split} split of {place}"
    features = builder.info.features
    if split in (builder.info.splits or {}) and not (features and has_images(features.arrow_schema)):
        require_room(where, builder.info.splits[split].num_bytes or 0)
    if builder.name == "csv":  # By default, the texts "NA" and "null" would go missing.
        builder.config.keep_default_na, builder.config.na_values = False, [""]
    if encoding and hasattr(builder.config, "encoding"):
        builder.config.encoding = encoding
    with _reading(where):
        # Streaming opens this split's files alone, and leaves no second copy beside our cache.
        stream, batches, size = builder.as_streaming_dataset(split), [], 0
        if stream.features and has_images(schema := stream.features.arrow_schema):
            parts = stream.with_format("arrow").iter(batch_size=BATCH)
            return from_arrow(mapped((part.cast(schema) for part in parts), schema), where, Path())
        for batch in stream.with_format("arrow").iter(batch_size=10_000):
            batches.append(batch)
            require_room(f"the start of {where}", size := size + batch.nbytes)
        table = pa.concat_tables(batches)
    if stream.features:
        table = table.replace_schema_metadata(stream.features.arrow_schema.metadata)
    return from_arrow(table, where, Path())
