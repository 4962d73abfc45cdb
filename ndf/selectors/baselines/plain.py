"""Orders that ignore the learner."""

import torch

from ndf import seeds
from ndf.selectors.protocol import Batch, Context, Selector, Stream


class Uniform(Selector):
    """This is plain training, and the control of every comparison."""

    rule = "Shuffled passes over all the data."

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.stream = Stream(context)

    def batch(self, step: int) -> Batch:
        return Batch(self.stream.take(self.context.batch_size))


class Sequential(Selector):
    rule = "The rows in the source's order, over and over."

    def batch(self, step: int) -> Batch:
        size = self.context.batch_size
        rows = torch.arange(step * size, (step + 1) * size, device=self.context.device)
        return Batch(rows % self.context.size)


class WithReplacement(Selector):
    rule = "Each example drawn at random from all of them."

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.random = seeds.generator(context.seed, "order", context.device)

    def batch(self, step: int) -> Batch:
        context = self.context
        shape = (context.batch_size,)
        return Batch(torch.randint(context.size, shape, generator=self.random, device=context.device))
