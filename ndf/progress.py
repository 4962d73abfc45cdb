"""How long-running calls tell their caller what they are doing."""

import os


def speaks() -> bool:
    """Under torchrun, only the first rank does."""
    return "MASTER_ADDR" not in os.environ or os.environ.get("RANK", "0") == "0"


class Progress:
    """Silent. The command line subclasses it to draw on stderr."""

    def say(self, message: str) -> None:
        pass

    def update(self, task: str, done: float, total: float) -> None:
        pass


SILENT = Progress()
