"""`ndf.select`: a selector in place of a DataLoader, in the user's own loop."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from ndf.errors import NdfError
from ndf.loader import batches
from ndf.loader.cleaning import cleaned_once
from ndf.loader.lengths import checked_lengths
from ndf.loader.loop import Batches, Plan
from ndf.loader.reader import Reader
from ndf.loader.scorer import Scorer
from ndf.loader.streams import StreamBatches
from ndf.policy.policy import Policy
from ndf.selectors.methods import DEFAULT, UNIFORM, Method, find_method


def select(
    dataset: Any,
    policy: str | Path | Policy | Method = DEFAULT,
    *,
    batch_size: int,
    steps: int | None = None,
    epochs: int | None = None,
    seed: int = 0,
    lengths: Any = None,
    buffer: int | None = None,
    device: torch.device | str | None = None,
    model: nn.Module | None = None,
    forward: batches.Forward | None = None,
    loss: Callable[[Any, Any], Tensor] | None = None,
    ahead: int = 0,
    **loader: Any,
) -> Batches:
    """Batches of a data set or a stream, chosen by `policy`. Report each one to their `loss` or `observe`.

    With `steps`, one loop yields the whole run. With `epochs`, each loop yields one epoch's worth, as a
    DataLoader does. With `lengths`, each batch holds examples of like length. A stream is chosen from
    `buffer` examples at a time. `model`, `forward` and `loss` score candidates for a policy with the fresh
    signal. Other keywords are the DataLoader's.
    """
    if (steps is None) == (epochs is None):
        raise NdfError("a policy needs to know how long the run is: pass either steps= or epochs=")
    for name, value in {"batch_size": batch_size, "steps": steps, "epochs": epochs, "buffer": buffer}.items():
        if value is not None and not (value >= 1 and float(value).is_integer()):
            raise NdfError(f"{name} must be a whole number from 1, not {value}")
    loader.pop("drop_last", None)  # Every batch is full.
    for name, harmless in {"shuffle": True, "in_order": True, "sampler": None, "batch_sampler": None}.items():
        if loader.pop(name, None) not in (None, harmless):
            raise NdfError(f"the policy chooses the examples and their order; leave out {name}=")
    method = policy if isinstance(policy, Method) else find_method(policy)
    require_no_held_out_data(method)
    if method.cleaner:
        dataset, lengths, method = *cleaned_once(dataset, method.cleaner, lengths), UNIFORM
    if method.needs.scores and model is None:
        raise NdfError(f"{method.name} scores candidates with a forward pass; pass model=")
    size = batches.size_if_known(dataset)
    if size is None and steps is None:
        raise NdfError("this stream has no length, so it has no epochs; pass steps=")

    reader = Reader(dataset, loader.pop("collate_fn", None) or default_collate)
    scorer = Scorer(reader, model, forward or batches.usual_forward, loss, int(batch_size), seed)
    place = None if device is None else torch.device(device)
    plan = Plan(method, scorer, size, steps and int(steps), epochs and int(epochs), ahead, place)
    if batches.is_stream(dataset):
        return StreamBatches(plan, loader, lengths, buffer and int(buffer))
    if buffer is not None:
        raise NdfError("buffer= is for a stream; the policy chooses from all of a map-style data set")
    return Batches(plan, loader, checked_lengths(lengths, len(reader)))


def require_no_held_out_data(method: Method) -> None:
    if method.needs.dev_share or method.needs.reference or (method.learned and method.learned.classes):
        raise NdfError(
            f"{method.name} reads held-out data, which only apply-policy supplies; "
            "use general, or a policy from any --algorithm but reinforce"
        )
