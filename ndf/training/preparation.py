"""What happens once before any run on a data set: choosing the learner, and encoding the data for it."""

from ndf.data.dataset import Data
from ndf.progress import SILENT, Progress
from ndf.training.setup import RunConfig, Setup, make_setup


def prepare(data: Data, run: RunConfig, progress: Progress = SILENT) -> tuple[Data, Setup]:
    return data, make_setup(data, run)
