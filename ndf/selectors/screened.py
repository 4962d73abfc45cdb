"""The result of screening, which limits the examples that a selector may choose from."""

from dataclasses import dataclass, replace

from torch import Tensor

from ndf.stateful import Stateful


@dataclass(eq=False)
class Screen(Stateful):
    """Each tensor has one entry for each example."""

    doubt: Tensor  # The chance that its label is wrong.
    rival: Tensor  # The likeliest other class.
    keep: Tensor
    seconds: float = 0.0  # A run is charged this time.
    source: str = ""  # A hash of the model that made the embeddings.
    labels: Tensor | None = None  # These replace the given labels.

    @property
    def rows(self) -> list[int]:
        return self.keep.nonzero()[:, 0].tolist()

    @property
    def left_out(self) -> int:
        return int((~self.keep).sum())

    def take(self, rows: Tensor) -> "Screen":
        labels = None if self.labels is None else self.labels[rows]
        return replace(
            self, doubt=self.doubt[rows], rival=self.rival[rows], keep=self.keep[rows], labels=labels
        )
