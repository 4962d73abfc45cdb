"""`ndf.select`: a selector in place of a DataLoader, in the user's own loop."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, default_collate

from ndf import checkpoints, seeds
from ndf.errors import NdfError
from ndf.loader import batches
from ndf.loader.outcomes import mean_loss, read_report, require_valid
from ndf.loader.reader import Reader
from ndf.loader.scorer import Scorer
from ndf.policy.outcome import NO_LABEL
from ndf.policy.policy import Policy
from ndf.ranks import Ranks
from ndf.selectors.driver import Driver
from ndf.selectors.methods import DEFAULT, Method, find_method
from ndf.selectors.protocol import Context
from ndf.stateful import require_keys

MAX_BLOCK = 16  # A GPU is waited for at most once in this many steps.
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
    """Batches of a map-style data set, chosen by `policy`. Report each one to their `loss` or `observe`.

    With `steps`, one loop yields the whole run. With `epochs`, each loop yields one epoch's worth, as a
    DataLoader does. `model`, `forward` and `loss` score candidates for a policy with the fresh signal.
    Other keywords are the DataLoader's.
    """
    if (steps is None) == (epochs is None):
        raise NdfError("a policy needs to know how long the run is: pass either steps= or epochs=")
    for name, value in {"batch_size": batch_size, "steps": steps, "epochs": epochs}.items():
        if value is not None and not (value >= 1 and float(value).is_integer()):
            raise NdfError(f"{name} must be a whole number from 1, not {value}")
    loader.pop("drop_last", None)  # Every batch is full.
    for name, harmless in {"shuffle": True, "in_order": True, "sampler": None, "batch_sampler": None}.items():
        if loader.pop(name, None) not in (None, harmless):
            raise NdfError(f"the policy chooses the examples and their order; leave out {name}=")
    method = find_method(policy)
    if method.needs.dev_share or method.needs.reference or (method.learned and method.learned.classes):
        raise NdfError(
            f"{method.name} reads held-out data, which only apply-policy supplies; "
            "use general, or a policy from any --algorithm but reinforce"
        )
    if method.needs.scores and model is None:
        raise NdfError(f"{method.name} scores candidates with a forward pass; pass model=")
    reader = Reader(dataset, loader.pop("collate_fn", None) or default_collate)
    scorer = Scorer(reader, model, forward or batches.usual_forward, loss, int(batch_size), seed)
    return Batches(method, scorer, steps and int(steps), epochs and int(epochs), ahead, loader)


class Batches:
    """This is what `select` returns. Under torch.distributed, each rank gets `batch_size` examples a step."""

    def __init__(
        self,
        method: Method,
        scorer: Scorer,
        steps: int | None,
        epochs: int | None,
        ahead: int,
        options: dict[str, Any],
    ) -> None:
        self.dataset, self.batch_size = scorer.reader.dataset, scorer.batch_size
        self._size, self._method, self._steps, self._epochs = len(scorer.reader), method, steps, epochs
        self._seed, self._scorer, self._ahead = scorer.seed, scorer, ahead
        # Without a generator of its own, a DataLoader draws from the global one.
        options.setdefault("generator", seeds.generator(self._seed, "loader"))
        self._requests = _Requests()
        self._loader: DataLoader[Any] = DataLoader(
            scorer.reader, batch_size=None, sampler=self._requests, collate_fn=Reader.unchanged, **options
        )
        self._yielded, self._restored = 0, False
        self._span = range(0)  # These are the steps of the latest loop.
        self._weights: Tensor | None = None
        self._device = seeds.CPU  # The outputs that were last observed were on this device.
        self._unchecked: list[Tensor] = []  # These labels have not yet been checked for mistakes.
        self.loop_length: int | None = None  # A framework sets this to cut `steps` into epochs of its own.

    def __len__(self) -> int:
        """The number of batches in one loop."""
        return (
            self.loop_length or self._steps or max(1, self._size // (self.batch_size * Ranks.current().count))
        )

    @property
    def steps(self) -> int:
        """The number of batches in the whole run."""
        return self._steps or len(self) * (self._epochs or 1)

    @property
    def step(self) -> int:
        """The number of batches observed so far."""
        return self._driver.observed

    @property
    def weights(self) -> Tensor | None:
        """The multipliers of the latest batch's losses, on the device of the outputs last observed."""
        return None if self._weights is None else self._weights.to(self._device, non_blocking=True)

    @property
    def weights_are_optional(self) -> bool:
        """A learned policy also works without loss weights. A baseline that sets any depends on them."""
        return self._method.learned is not None

    @cached_property
    def _driver(self) -> Driver:
        """This is made on first use, by when a framework has set up its process group."""
        return self._new_driver()

    def _new_driver(self) -> Driver:
        ranks = Ranks.current()
        context = Context(
            labels=torch.full((self._size,), NO_LABEL, dtype=torch.int32),
            classes=2,
            batch_size=self.batch_size * ranks.count,
            steps=self.steps,
            seed=self._seed,
            probe=self._scorer,
            labels_arrive=True,
            labelled=False,
            weighted=False,
        )
        lag = self._ahead + self._loader.num_workers * (self._loader.prefetch_factor or 0)
        block = max(1, min(MAX_BLOCK, self._size // (16 * context.batch_size)))
        return Driver(self._method, self._method.needs, context, ranks=ranks, lag=lag, block=block)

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
        ranks = Ranks.current()
        if self._driver.ranks != ranks:
            raise NdfError("the process group changed after these batches were first used; start it before")
        if ranks.count > 1:
            ours = self._settings(), self._driver.lag
            if any(theirs != ours for theirs in ranks.collect(ours)):
                raise NdfError(
                    "every rank must call ndf.select with the same data set, policy, seed and options"
                )
        return self._loop()

    def _loop(self) -> Iterator[Any]:
        if self._yielded != self._span.stop or self._yielded - self.step > self._ahead:
            self._yielded = self.step
        if (start := self._yielded) >= self.steps and not self._restored:
            raise NdfError(f"all {self.steps:,} batches have been used; to loop once an epoch, pass epochs=")
        done = start % len(self) if self._restored else 0  # An interrupted loop had got this far.
        self._span = range(start, min(start + len(self) - done, self.steps))
        self._requests.plan = self._driver, self._span
        loader = iter(self._loader)
        for _ in self._span:
            if self._yielded - self.step > self._ahead:
                raise NdfError(FORGOTTEN)
            batch = next(loader)
            self._weights = self._driver.batch(self._yielded).weights
            self._yielded += 1
            yield batch
        if self._yielded - self.step > self._ahead:
            raise NdfError(FORGOTTEN)

    def observe(self, outputs: Tensor, labels: Tensor | None = None) -> Tensor | None:
        """Report the oldest unreported batch, as logits [n, classes] with labels or as losses [n] alone.

        This returns that batch's loss weights on the outputs' device, or None if the selector sets none.
        """
        if (step := self.step) >= self._yielded:
            raise NdfError(
                "there is no batch to observe; call observe once for each batch, and only in training"
            )
        outcome = read_report(outputs, labels, self.batch_size)
        self._unchecked.append(outcome.label)
        if outputs.is_cpu or step % MAX_BLOCK == 0 or step == self.steps - 1:
            unchecked, self._unchecked = self._unchecked, []
            require_valid(torch.cat(unchecked) if len(unchecked) > 1 else outcome.label)
        weights = self._driver.batch(step).weights
        self._driver.observe(outcome)
        self._restored, self._device = False, outputs.device
        return None if weights is None else weights.to(self._device, non_blocking=True)

    def loss(self, outputs: Tensor, labels: Tensor | None = None) -> Tensor:
        """Observe a batch, and return its mean cross-entropy (or given loss) under the policy's weights."""
        self.use_weights()
        return mean_loss(outputs, labels, self.observe(outputs, labels))

    def use_weights(self) -> None:
        """Promise to apply the weights that `observe` returns. Until then, a learned policy sets none."""
        self._driver.context.weighted = True

    def state_dict(self) -> dict[str, Any]:
        """Return plain values and tensors, which are the same on every rank."""
        parts = {"driver": self._driver.state_dict(), "scorer": self._scorer.state_dict()}
        return {"settings": self._settings(), **parts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A state that does not fit is refused, and changes nothing."""
        require_keys(state, ("settings", "driver", "scorer"))
        require_keys(state["settings"], self._settings())
        checkpoints.require_same(state["settings"], self._settings(), "these batches")
        driver = self._new_driver()
        driver.load_state_dict(state["driver"], seeds.CPU)
        self._scorer.load_state_dict(state["scorer"], seeds.CPU)
        self._driver, self._yielded, self._restored = driver, driver.observed, True


class _Requests:
    """This is the DataLoader's sampler. It yields each step's rows, with a seed for reading them."""

    plan: tuple[Driver, range]  # A reference to the batches instead would keep a finished run in memory.

    def __iter__(self) -> Iterator[tuple[int, list[int]]]:
        driver, steps = self.plan
        for step in steps:
            # A policy's choices must not depend on the loop's precision.
            with torch.autocast("cpu", enabled=False) if torch.is_autocast_enabled("cpu") else nullcontext():
                rows = driver.batch(step).indices.tolist()
            yield seeds.derive(driver.context.seed, "read", step, driver.ranks.rank), rows
