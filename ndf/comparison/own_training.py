"""The runner for a user's own training: a function that trains on given batches and returns a score."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import datasets
import torch
from torch import Tensor
from torch.utils.data import Subset

from ndf import __version__, seeds
from ndf.comparison.runner import Job, RunResult
from ndf.comparison.saved_runs import SavingRunner
from ndf.comparison.training_runner import held_out_size, tuning_repeats
from ndf.devices import find_device, hardware
from ndf.errors import NdfError, require_positive
from ndf.loader.batches import size_of
from ndf.loader.lengths import checked_lengths
from ndf.loader.loop import Batches
from ndf.loader.reader import Reader
from ndf.loader.select import require_no_held_out_data, select
from ndf.progress import Progress
from ndf.ranks import Ranks
from ndf.selectors.methods import Method

Train = Callable[[Batches, float, Any], Any]
FOLDER = "own"
CONTRACT = "train(batches, lr, test) must train a new model on the batches, and return its score on test"


@dataclass(frozen=True)
class Part:
    """Some of a user's examples."""

    dataset: Any
    lengths: Tensor | None = None

    def cut(self, seed: int) -> tuple["Part", Any]:
        """Hold out a random tenth, and return the rest first."""
        order = torch.randperm(len(self.dataset), generator=seeds.generator(seed, "held out"))
        count = held_out_size(len(order))
        held, rest = order[:count].sort().values, order[count:].sort().values
        return Part(self._rows(rest), None if self.lengths is None else self.lengths[rest]), self._rows(held)

    def _rows(self, rows: Tensor) -> Any:
        if isinstance(self.dataset, datasets.Dataset):
            return self.dataset.select(rows.tolist(), keep_in_memory=True)
        return Subset(self.dataset, rows.tolist())


@dataclass(frozen=True)
class OwnTraining:
    train: Train
    examples: Part
    test: Any
    epochs: float
    lr: float
    batch_size: int
    resume: bool
    options: dict[str, Any]  # These go to `ndf.select`.

    @classmethod
    def checked(
        cls,
        dataset: Any,
        train: Train,
        methods: Sequence[Method],
        epochs: float | None,
        lr: float | None,
        batch_size: int | None,
        *,
        test: Any = None,
        lengths: Any = None,
        resume: bool = False,
        **options: Any,
    ) -> Self:
        if epochs is None or lr is None or batch_size is None:
            raise NdfError("with train=, pass the epochs=, lr= and batch_size= that you usually train with")
        require_positive(epochs=epochs, lr=lr, batch_size=batch_size)
        try:
            inspect.signature(train).bind("batches", "lr", "test")
        except TypeError:
            raise NdfError(f"{CONTRACT}, which is held-out training data while a rate is tuned") from None
        if "steps" in options:
            raise NdfError("a comparison's budget is epochs=, which may be a fraction; leave out steps=")
        if isinstance(dataset, str | Path) or size_of(dataset) < 3:
            raise NdfError("with train=, pass a data set of three or more examples, as for a DataLoader")
        if Ranks.current().count > 1:
            raise NdfError("a comparison runs in one process; start it without torchrun")
        for method in methods:
            require_no_held_out_data(method)
            if method.needs.scores:
                raise NdfError(f"{method.name} scores candidates with the model, which train= does not share")
        examples = Part(dataset, checked_lengths(lengths, len(dataset)))
        if test is None:
            examples, test = examples.cut(seed=0)
        return cls(train, examples, test, epochs, lr, batch_size, resume, options)

    def steps(self, epochs: float) -> int:
        return max(1, round(epochs * len(self.examples.dataset) / self.batch_size))

    def run(self, job: Job) -> tuple[RunResult, torch.device]:
        """The global generators are seeded, so that every method starts from the same weights."""
        part, test = self.examples.cut(job.seed) if job.tuning else (self.examples, self.test)
        plan: dict[str, Any] = {"steps": self.steps(job.epochs), "lengths": part.lengths, "seed": job.seed}
        batches = select(part.dataset, job.method, batch_size=self.batch_size, **plan, **self.options)
        with Reader.borrowed_randomness(seeds.derive(job.seed, "model"), find_device("auto")):
            figures = _figures(self.train(batches, job.lr, test))
        if not all(map(math.isfinite, figures.values())):
            return RunResult([]), batches.outputs_device
        if batches.step < batches.steps:
            raise NdfError(
                f"train= observed {batches.step:,} of its {batches.steps:,} batches; "
                "loop over them once, to the end, and call batches.loss or batches.observe on each"
            )
        costs = {"examples_trained": batches.steps * self.batch_size, "examples_scored": 0}
        return RunResult([figures | costs | {"train_seconds": batches.seconds}]), batches.outputs_device


def _figures(returned: Any) -> dict[str, float]:
    values = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned,)
    try:
        return dict(zip(("test_accuracy", "test_log_loss"), map(float, values), strict=False))
    except (TypeError, ValueError, RuntimeError):
        raise NdfError(
            f"{CONTRACT}: one number, higher for better, or that and a log-loss; "
            f"it returned a {type(returned).__name__}"
        ) from None


class OwnRunner(SavingRunner):
    """No hash can tell that a function or a lazy data set has changed, so runs are reused only on request."""

    def __init__(self, training: OwnTraining, folder: Path, progress: Progress) -> None:
        super().__init__(folder / FOLDER, progress)
        if any(self.folder.glob("*.json")) and not training.resume:
            raise NdfError(
                f"{folder.parent} holds runs of an earlier comparison; "
                "pass resume=True if your function and data are unchanged, or choose another out"
            )
        self.training, self.size = training, len(training.examples.dataset)
        self.repeats = tuning_repeats(self.size)
        self.device = find_device("auto")  # A run then shows where the model really is.

    def _finished(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, RunResult]]:
        for job in jobs:
            result, self.device = self.training.run(job)
            yield job, result

    def _identity(self, job: Job) -> Any:
        training = self.training
        run = [self.size, training.examples.lengths is None, training.batch_size, training.steps(job.epochs)]
        return [__version__, hardware(find_device("auto")), run, job.method.identity(), job.lr, job.seed]

    def describe(self) -> dict[str, Any]:
        training = self.training
        name = getattr(training.train, "__name__", "train")
        return {
            "data": {"name": "your data", "examples": self.size, "label_noise": 0.0, "labels": None},
            "settings": {
                "learner": f"your function {name}",
                **{each: getattr(training, each) for each in ("epochs", "lr", "batch_size")},
            },
            "hardware": hardware(self.device),
            "workers": 1,
        }
