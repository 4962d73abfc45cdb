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
        columns = {name: value[rows] for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **columns)
