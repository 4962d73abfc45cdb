"""Optional TensorBoard logging."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ndf.errors import NdfError

Log = Callable[[str, float, int], None]  # name, value, step


@contextmanager
def scalars(folder: Path | None) -> Iterator[Log]:
    if folder is None:
        yield lambda name, value, step: None
        return
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise NdfError("--tensorboard needs the optional extra: pip install tensorboard") from None
    with SummaryWriter(str(folder)) as writer:
        yield writer.add_scalar
