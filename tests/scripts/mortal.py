"""The command line, with frequent checkpoints, where rank 1 dies at step $DIE_AT of its first life."""

import os
import signal
from pathlib import Path

from ndf import checkpoints
from ndf.cli import main
from ndf.ranks import restarted
from ndf.report.page import Page
from ndf.training import loop

Page.plot = lambda *_: None
checkpoints.LEAST_GAP = checkpoints.GAP_IN_SAVES = 0
loop.STEPS_BETWEEN_CHECKS = 4  # so that checkpoints fall between the curve's points
train_step = loop.Training._train_step


def mortal(self):
    if str(self.step) == os.environ.get("DIE_AT") and self.ranks.rank == 1 and not restarted():
        os.kill(os.getpid(), signal.SIGKILL)
    return train_step(self)


loop.Training._train_step = mortal
main(standalone_mode=False)
threads = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
assert not any("gloo" in name for name in threads), "these can abort the process as it exits"
