"""What happens once before any run on a data set: choosing the learner, its encoding and its budget."""

from ndf.data.dataset import Data
from ndf.data.native import with_native
from ndf.progress import SILENT, Progress
from ndf.ranks import ALONE, Ranks
from ndf.training.budget import choose_epochs
from ndf.training.setup import RunConfig, Setup, make_setup


def prepare(
    data: Data, run: RunConfig, progress: Progress = SILENT, ranks: Ranks = ALONE
) -> tuple[Data, Setup]:
    setup = make_setup(data, run)
    if native := setup.learner.native:
        data = with_native(data, native, progress)
    if setup.learner.budgets and run.epochs is None and setup.style == "tuned":
        setup = setup.changed(epochs=ranks.ask_first(lambda: choose_epochs(data, setup, progress)))
        progress.say(f"The budget is --epochs {setup.recipe.epochs:g}, chosen on held-out training rows.")
    return data, setup
