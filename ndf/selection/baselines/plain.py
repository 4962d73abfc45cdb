"""Orders that ignore the learner."""

import torch

from ndf import seeds
from ndf.selection.selector import Batch, Context, Selector, Stream


class Uniform(Selector):
    """Shuffled passes: plain training, and the control of every comparison."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.stream = Stream(context)

    def batch(self, step: int) -> Batch:
        return Batch(self.stream.take(self.context.batch_size))


class Sequential(Selector):
    """The rows in the order of the source, over and over."""

    def batch(self, step: int) -> Batch:
        size = self.context.batch_size
        rows = torch.arange(step * size, (step + 1) * size, device=self.context.device)
        return Batch(rows % self.context.size)


class WithReplacement(Selector):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.random = seeds.generator(context.seed, "order", context.device)

    def batch(self, step: int) -> Batch:
        context = self.context
        shape = (context.batch_size,)
        return Batch(torch.randint(context.size, shape, generator=self.random, device=context.device))
