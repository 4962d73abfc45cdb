"""`ndf.select`: a selector in place of a DataLoader, in the user's own loop."""

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.utils.data import DataLoader, default_collate

from ndf import checkpoints, seeds
from ndf.errors import NdfError
from ndf.ranks import Ranks
from ndf.selection import batches
from ndf.selection.methods import BASELINES, DEFAULT, Method, find_method
from ndf.selection.outcomes import per_example
from ndf.selection.planner import Planner
from ndf.selection.policy import Policy
from ndf.selection.reader import Reader
from ndf.selection.scorer import Scorer
from ndf.selection.stateful import require_keys

FORGOTTEN = (
    "the last batch was not observed; call batches.observe(logits, labels), or batches.observe(losses), "
    "once for every batch (if your loop reads N batches ahead, pass ahead=N)"
)


def select(
    dataset: Any,
    policy: str | Path | Policy = DEFAULT,
    *,
    batch_size: int,
    steps: int | None = None,
    epochs: int | None = None,
    seed: int = 0,
    model: nn.Module | None = None,
    forward: batches.Forward | None = None,
    loss: Callable[[Any, Any], Tensor] | None = None,
    ahead: int = 0,
    **loader: Any,
) -> "Batches":
    """Batches of a map-style data set, chosen by `policy`. Report each one's outcome to their `observe`.

    With `steps`, one loop yields the whole run. With `epochs`, each loop yields one epoch's worth, as a
    DataLoader does. `model`, `forward` and `loss` score candidates for a policy with the fresh signal.
    Other keywords are the DataLoader's.
    """
    if (steps is None) == (epochs is None):
        raise NdfError("a policy needs to know how long the run is: pass either steps= or epochs=")
    for name, value in {"batch_size": batch_size, "steps": steps, "epochs": epochs}.items():
        if value is not None and not (value >= 1 and float(value).is_integer()):
            raise NdfError(f"{name} must be a whole number from 1, not {value}")
    loader.pop("drop_last", None)  # every batch is full
    for name, harmless in {"shuffle": True, "in_order": True, "sampler": None, "batch_sampler": None}.items():
        if loader.pop(name, None) not in (None, harmless):
            raise NdfError(f"the policy chooses the examples and their order; leave out {name}=")
    method = find_method(policy)
    _require_usable(method, model)
    reader = Reader(dataset, loader.pop("collate_fn", None) or default_collate)
    scorer = (
        None
        if model is None
        else Scorer(reader, model, forward or batches.usual_forward, loss, int(batch_size))
    )
    return Batches(
        reader,
        method,
        int(batch_size),
        steps and int(steps),
        epochs and int(epochs),
        seed,
        scorer,
        ahead,
        loader,
    )


def _require_usable(method: Method, model: nn.Module | None) -> None:
    needs_dev = BASELINES[method.baseline].dev_share or (method.learned and method.learned.classes)
    if needs_dev or method.baseline == "rho-loss":
        raise NdfError(
            f"{method.name} reads held-out data, which only apply-policy supplies; "
            "use general, or a policy from any --algorithm but reinforce"
        )
    if method.scored and model is None:
        raise NdfError(f"{method.name} scores candidates with a forward pass; pass model=")


class Batches:
    """What `select` returns. Under torch.distributed, each rank gets `batch_size` examples a step."""

    def __init__(
        self,
        reader: Reader,
        method: Method,
        batch_size: int,
        steps: int | None,
        epochs: int | None,
        seed: int,
        scorer: Scorer | None,
        ahead: int,
        options: dict[str, Any],
    ) -> None:
        self.dataset, self.batch_size = reader.dataset, batch_size
        self._size, self._method, self._steps, self._epochs = len(reader), method, steps, epochs
        self._seed, self._scorer, self._ahead = seed, scorer, ahead
        options.setdefault("generator", seeds.generator(seed, "loader"))  # or it draws from the global one
        self._loader: DataLoader[Any] = DataLoader(
            reader, batch_size=None, sampler=_Requests(self), collate_fn=Reader.unchanged, **options
        )
        self._yielded, self._restored = 0, False
        self._span = range(0)  # the steps of the latest loop
        self.loop_length: int | None = None  # for a framework that cuts `steps` into epochs of its own
        self._weights: Tensor | None = None
        self._device = seeds.CPU

    def __len__(self) -> int:
        """The batches in one loop."""
        return (
            self.loop_length or self._steps or max(1, self._size // (self.batch_size * Ranks.current().count))
        )

    @property
    def steps(self) -> int:
        """The batches in the whole run."""
        return self._steps or len(self) * (self._epochs or 1)

    @property
    def step(self) -> int:
        """The batches observed so far."""
        return self._planner.observed

    @cached_property
    def _planner(self) -> Planner:
        """Made on first use, by when a framework has set up its process group."""
        return self._new_planner()

    def _new_planner(self) -> Planner:
        lag = self._ahead + self._loader.num_workers * (self._loader.prefetch_factor or 0)
        return Planner(self._method, self._size, self.batch_size, self.steps, self._seed, lag, self._scorer)

    def _settings(self) -> dict[str, Any]:
        return {
            "examples": self._size,
            "policy_fingerprint": self._method.identity(),
            "ranks": Ranks.current().count,
            "batch_size": self.batch_size,
            "steps": self.steps,
            "seed": self._seed,
        }

    def __iter__(self) -> Iterator[Any]:
        """A batch that an abandoned loop left unobserved comes again."""
        planner, ranks = self._planner, Ranks.current()
        if planner.ranks != ranks:
            raise NdfError("the process group changed after these batches were first used; start it before")
        if any(theirs != self._settings() for theirs in ranks.collect(self._settings())):
            raise NdfError("every rank must call ndf.select with the same data set, policy, seed and sizes")
        return self._loop()

    def _loop(self) -> Iterator[Any]:
        if self._yielded != self._span.stop:
            self._yielded = self.step
        if (start := self._yielded) >= self.steps and not self._restored:
            raise NdfError(f"all {self.steps:,} batches have been used; to loop once an epoch, pass epochs=")
        done = start % len(self) if self._restored else 0  # of the loop that was interrupted
        self._span = range(start, min(start + len(self) - done, self.steps))
        loader = iter(self._loader)
        for _ in self._span:
            if self._yielded - self.step > self._ahead:
                raise NdfError(FORGOTTEN)
            batch = next(loader)
            self._weights = self._planner.share(self._yielded).weights
            self._yielded += 1
            yield batch
        if self._yielded - self.step > self._ahead:
            raise NdfError(FORGOTTEN)

    def observe(self, outputs: Tensor, labels: Tensor | None = None) -> Tensor | None:
        """Report the oldest unreported batch: logits [n, classes] with labels, or losses [n] alone.

        Returns that batch's loss weights on the outputs' device, or None if the selector sets none.
        """
        if self.step >= self._yielded:
            raise NdfError(
                "there is no batch to observe; call observe once for each batch, and only in training"
            )
        weights = self._planner.share(self.step).weights
        self._planner.observe(per_example(outputs, labels, self.batch_size))
        self._restored, self._device = False, outputs.device
        return None if weights is None else weights.to(self._device, non_blocking=True)

    @property
    def weights(self) -> Tensor | None:
        """Multipliers of the latest batch's losses, on the device of the outputs last observed."""
        return None if self._weights is None else self._weights.to(self._device, non_blocking=True)

    def state_dict(self) -> dict[str, Any]:
        """Plain values and tensors, the same on every rank."""
        return {"settings": self._settings(), "planner": self._planner.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A state that does not fit is refused, and changes nothing."""
        require_keys(state, ("settings", "planner"))
        require_keys(state["settings"], self._settings())
        checkpoints.require_same(state["settings"], self._settings(), "these batches")
        planner = self._new_planner()
        planner.load_state_dict(state["planner"], seeds.CPU)
        self._planner, self._yielded, self._restored = planner, planner.observed, True


class _Requests:
    """The DataLoader's sampler."""

    def __init__(self, owner: Batches) -> None:
        self.owner = owner

    def __iter__(self) -> Iterator[tuple[int, list[int]]]:
        owner = self.owner
        planner = owner._planner
        for step in owner._span:
            yield (
                seeds.derive(owner._seed, "read", step, planner.ranks.rank),
                planner.share(step).indices.tolist(),
            )
