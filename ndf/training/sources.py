"""A batch source is where training examples come from: tensors on the device, or a user's data set."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ndf.data.dataset import Split
from ndf.data.encoding.text import lengths_of
from ndf.data.splits import stratified

Network = Callable[..., Tensor]
Augment = Callable[[Tensor], Tensor]


class Source:
    """The selector runs on the device that `labels` is on."""

    has_logits = True  # Otherwise `forward` gives one loss for each example.
    tensors: Tensor | None = None  # These are the encoded inputs, where the source has them.

    @property
    def labels(self) -> Tensor:
        raise NotImplementedError

    def take(self, rows: Tensor) -> Self:
        raise NotImplementedError

    def to(self, device: torch.device) -> Self:
        raise NotImplementedError

    def forward(
        self, network: Network, rows: Tensor, augment: Augment | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Run the network on these rows. Return logits with their labels, or losses with None."""
        raise NotImplementedError

    def metric(self, network: Network) -> float | None:
        """Score the network on all the examples, if the source has a metric to use in place of accuracy."""
        return None

    def lengths(self, rows: Tensor) -> Tensor:
        """Count the tokens of these texts."""
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.labels)

    def split(self, count: int, seed: int) -> tuple[Self, Self]:
        """Return `count` examples that have each class in proportion, and the other examples."""
        chosen, rest = stratified(self.labels, count, seed)
        return self.take(chosen), self.take(rest)

    def sample(self, count: int, seed: int) -> Self:
        return self if count >= len(self) else self.take(stratified(self.labels, count, seed)[0])


@dataclass
class TensorSource(Source):
    data: Split

    def __post_init__(self) -> None:
        self.tensors = self.data.inputs

    @property
    def labels(self) -> Tensor:
        return self.data.labels

    def take(self, rows: Tensor) -> Self:
        return type(self)(self.data.take(rows))

    def to(self, device: torch.device) -> Self:
        return type(self)(self.data.to(device))

    def forward(
        self, network: Network, rows: Tensor, augment: Augment | None = None
    ) -> tuple[Tensor, Tensor]:
        inputs = self.data.batch(rows)
        return network(augment(inputs) if augment else inputs), self.data.labels.index_select(0, rows)

    def lengths(self, rows: Tensor) -> Tensor:
        return torch.cat([lengths_of(self.data.batch(part)) for part in rows.split(1 << 14)])


def as_source(examples: Split | Source) -> Source:
    return examples if isinstance(examples, Source) else TensorSource(examples)
