"""Several processes on one job, through torch.distributed. With one process, each call does nothing."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist

from ndf.errors import NdfError, first_line

TIMEOUT = timedelta(hours=2)  # A rank that is busy with an episode is waited for this long.


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1

    @classmethod
    def current(cls) -> "Ranks":
        return (
            cls(dist.get_rank(), dist.get_world_size())
            if dist.is_available() and dist.is_initialized()
            else cls()
        )

    @property
    def first(self) -> bool:
        return self.rank == 0

    def share(self, rows: Tensor) -> Tensor:
        """Return this rank's part. If the rows do not divide evenly, the first ones fill the last part."""
        if self.count == 1:
            return rows
        each = -(-len(rows) // self.count)
        return rows[torch.arange(self.rank * each, (self.rank + 1) * each, device=rows.device) % len(rows)]

    def gather(self, part: Tensor, total: int) -> Tensor:
        """Put the ranks' parts of `total` rows together again."""
        if self.count == 1:
            return part
        # The configuration reads like "cpu:gloo,cuda:nccl", even where the backend was left unnamed.
        kinds = [pair.partition(":")[0] for pair in dist.get_backend_config().split(",")]
        sent = part.to(part.device if part.device.type in kinds else kinds[0]).contiguous()
        parts = [torch.empty_like(sent) for _ in range(self.count)]
        dist.all_gather(parts, sent)
        return torch.cat(parts)[:total].to(part.device)

    def copy_first(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.count > 1 else ():
            dist.broadcast(tensor, 0)

    def collect[T](self, value: T) -> list[T]:
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        dist.all_gather_object(values, value)
        return values

    def ask_first[T](self, work: Callable[[], T]) -> T:
        """Only the first rank does the work, and every rank gets its answer or its refusal."""
        if self.count == 1:
            return work()
        message: list[Any] = [None]
        try:
            message[0] = work() if self.first else None
        except NdfError as error:
            message[0] = error
        dist.broadcast_object_list(message, 0)
        if isinstance(message[0], NdfError):
            raise message[0]
        return message[0]


ALONE = Ranks()


def launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MASTER_ADDR" in os.environ


def restarted() -> bool:
    """Tell whether torchrun started this process in place of one that failed."""
    return int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)) > 0


@contextmanager
def joined(device: torch.device, wanted: bool) -> Iterator[Ranks]:
    """Join the processes that torchrun launched, if it did. Put nothing on a GPU before this."""
    if not wanted or not launched() or dist.is_initialized():
        yield Ranks.current() if wanted else ALONE
        return
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    # If it were imported later, its defaults would hold on to the group.
    import_module("torch.distributed.nn")
    store, rank, count = next(dist.rendezvous("env://"))
    # torchrun's store outlives a restart, with the dead processes' addresses in it.
    store = dist.PrefixStore(f"ndf/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    # gloo in torch 2.10 announces itself on stdout, where only the command's result belongs.
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=store, rank=rank, world_size=count, timeout=TIMEOUT)
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
    try:
        yield Ranks(rank, count)
        dist.barrier()
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or "gloo" in str(error):
            raise NdfError(
                f"lost another rank; --resume continues the job ({first_line(error)[:160]})"
            ) from None
        raise
    # gloo can abort a process that exits before its threads do, and they last while anything holds the group.
    gc.collect()
    dist.destroy_process_group()
