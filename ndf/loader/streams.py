"""Selection from a stream. It is cut into buffers, and the policy has a short run on each in turn."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

from ndf import seeds
from ndf.errors import NdfError
from ndf.loader.arrivals import Arrivals
from ndf.loader.lengths import checked_lengths
from ndf.loader.loop import Batches, Plan
from ndf.policy.outcome import Outcome
from ndf.ranks import Ranks
from ndf.selectors.driver import Driver, Report
from ndf.selectors.protocol import Batch, Needs, Probe
from ndf.stateful import require_keys

BUFFER, LEAST_BATCHES = 8192, 16  # The default buffer holds this many examples, or this many batches.
REPLAYING_EPOCHS = 1.5


def epochs_per_buffer(needs: Needs) -> float:
    """A policy with a memory gets time to replay. One that scores candidates meets each of them once."""
    return 1 / needs.scores if needs.scores else REPLAYING_EPOCHS if needs.table else 1


class StreamBatches(Batches):
    """An example's index is the number of examples that arrived before it."""

    def __init__(self, plan: Plan, options: dict[str, Any], length: Any, buffer: int | None) -> None:
        if not (length is None or callable(length)):
            raise NdfError("for a stream, lengths= is a function from an example to its length")
        own: dict[str, Any] = {
            name: options.pop(name) for name in ("pin_memory", "generator") if name in options
        }
        super().__init__(plan, own)
        self._options, self._length, self._buffer = options, length, buffer

    def _new_driver(self) -> "BufferedDriver":
        batch = self.batch_size * Ranks.current().count
        buffer = self._buffer or max(BUFFER, LEAST_BATCHES * batch)
        if buffer < batch:
            raise NdfError(f"buffer= must hold at least one batch of all the ranks, which is {batch:,}")
        arrivals = Arrivals(self.dataset, self._options, buffer, self._plan.scorer.seed)
        return BufferedDriver(self._plan, arrivals, self._length, self.steps, buffer // batch)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {
            "grouping_by_length_fingerprint": self._length is not None,
            "buffer": self._buffer,
            "number_of_workers": self._options.get("num_workers", 0),
        }


@dataclass
class _Buffer(Probe):
    """Its selector counts its examples and steps from 0."""

    first: int  # This many examples arrived before it.
    steps: range
    end: dict[str, Any] | None  # The stream stood here after it.
    scorer: Probe

    def score(self, indices: Tensor) -> Outcome:
        return self.scorer.score(indices + self.first)


class _Held:
    """The examples that are in memory, as a data set that is indexed by their order of arrival."""

    def __init__(self) -> None:
        self.first = 0
        self.examples: list[Any] = []

    def __getitem__(self, row: int) -> Any:
        return self.examples[row - self.first]


class BufferedDriver:
    """It does a `Driver`'s job for a stream. A buffer is held until the last of its batches is observed."""

    def __init__(
        self, plan: Plan, arrivals: Arrivals, length: Callable[[Any], float] | None, steps: int, batches: int
    ) -> None:
        """A buffer holds at most `batches` batches. The steps are shared evenly between the buffers."""
        self.plan, self.arrivals, self.length, self.steps = plan, arrivals, length, steps
        self.ranks, self.lag, self.epochs = arrivals.ranks, plan.ahead, epochs_per_buffer(plan.method.needs)
        self.count = math.ceil(steps / max(1, int(batches * self.epochs)))
        self.batches = batches
        self.open: list[tuple[_Buffer, Driver]] = []
        self.held = _Held()
        self.observed = self.finished = 0  # These count steps and buffers.
        self.place: dict[str, Any] | None = None  # The stream stood here after the finished buffers.
        self.weighted = self.labelled = False

    def _steps_and_size(self, number: int) -> tuple[range, int]:
        steps = range(self.steps * number // self.count, self.steps * (number + 1) // self.count)
        batches = min(self.batches, math.ceil(len(steps) / self.epochs))
        return steps, batches * self.plan.scorer.batch_size * self.ranks.count

    def _open_next(self) -> None:
        scorer, number = self.plan.scorer, self.finished + len(self.open)
        steps, size = self._steps_and_size(number)
        examples = self.arrivals.take(size)
        buffer = _Buffer(self.held.first + len(self.held.examples), steps, self.arrivals.place(), scorer)
        self.held.examples += examples
        lengths = checked_lengths(self.length and map(self.length, examples), size)
        seed = seeds.derive(scorer.seed, "buffer", number)
        driver = self.plan.driver(size, len(steps), seed, buffer, lengths, self.lag)
        driver.context.weighted, driver.context.labelled = self.weighted, self.labelled
        self.open.append((buffer, driver))

    def batch(self, step: int) -> Batch:
        self.plan.scorer.reader.dataset = self.held
        while not self.open or step >= self.open[-1][0].steps.stop:
            self._open_next()
        buffer, driver = next(each for each in self.open if step in each[0].steps)
        indices, weights = driver.batch(step - buffer.steps.start)
        return Batch(indices + buffer.first, weights)

    def observe(self, report: Report) -> None:
        buffer, driver = self.open[0]
        driver.observe(report)
        self.observed += 1
        if self.observed == buffer.steps.stop:
            del self.open[0], self.held.examples[: driver.context.size]
            self.held.first += driver.context.size
            self.finished, self.place, self.labelled = self.finished + 1, buffer.end, driver.context.labelled

    def use_weights(self) -> None:
        self.weighted = True
        for _, driver in self.open:
            driver.use_weights()

    def current_table(self) -> NoReturn:
        raise NdfError("a stream keeps no record of its past examples, so it has no visits or suspicion")

    def state_dict(self) -> dict[str, Any]:
        """The examples are left out, and are read again on resuming."""
        own = {
            name: getattr(self, name) for name in ("observed", "finished", "place", "weighted", "labelled")
        }
        return own | {"open": [driver.state_dict() for _, driver in self.open]}

    def load_state_dict(self, state: dict[str, Any], device: torch.device) -> None:
        require_keys(state, self.state_dict())
        vars(self).update({name: value for name, value in state.items() if name != "open"})
        if self.place:
            self.arrivals.seek(self.place)
        for number in range(self.finished):
            self.held.first += (size := self._steps_and_size(number)[1])
            if not self.place:  # A stream that cannot seek is read again from its start.
                self.arrivals.take(size)
        for saved in state["open"]:
            self._open_next()
            self.open[-1][1].load_state_dict(saved, device)
