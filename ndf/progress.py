"""How long-running calls tell their caller what they are doing."""


class Progress:
    """Silent. The command line subclasses it to draw on stderr."""

    def say(self, message: str) -> None:
        pass

    def update(self, task: str, done: float, total: float) -> None:
        pass


SILENT = Progress()
