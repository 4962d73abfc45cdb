"""What a policy is learned for, and the subset that it is learned on."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ndf import seeds
from ndf.data.dataset import Data, Split
from ndf.errors import Diverged
from ndf.selection.methods import Method
from ndf.selection.policy import Policy
from ndf.training.runs import Run, renumber
from ndf.training.setup import Setup, make_setup


@dataclass(frozen=True)
class Problem:
    real: Setup
    sample: Split
    about: dict[str, Any]
    data: Data | None = None  # with the sample's `rows` in it, where the report can show examples
    rows: Tensor | None = None


def built_in(
    data: Data, subset: int | None, seed: int, epochs: float | None, options: dict[str, Any]
) -> Problem:
    real = make_setup(data, epochs=epochs, **options)
    real = real.changed(epochs=epochs or min(real.recipe.epochs, real.learner.episode_epochs))
    rows, _ = data.train.cut(
        min(subset or real.learner.subset, len(data.train)), seeds.derive(seed, "subset")
    )
    return Problem(real, data.train.take(rows), data.describe(), data, rows)


def sample_run(setup: Setup, problem: Problem, policy: Policy, seed: int) -> dict[str, Any] | None:
    """What the policy keeps in one more run on the subset, for the report."""
    if policy.keeps_everything or problem.rows is None:
        return None
    run = Run(setup, problem.sample, Method("the policy", policy), seed)
    with suppress(Diverged):
        run.training.run_to(run.training.steps)
    selection = run.selection()
    return selection and renumber(selection, problem.rows)
