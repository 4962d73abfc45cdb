"""Many small proxy learners that train as one tensor, each under its own policy.

The learners share their data, their initial weights and every random draw, so they differ only through what
their policies choose. Gradients are written out by hand, because autograd would take longer than the steps.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from ndf import seeds
from ndf.data.dataset import Split
from ndf.learners.learner import Proxy
from ndf.policy.outcome import Outcome
from ndf.selectors.protocol import Batch, Probe

DEV_FOR_POLICY = 500


@dataclass(frozen=True, kw_only=True)
class ProxyTask:
    """The inputs are fixed features. Labels that are floats make it a regression."""

    train: Split
    dev: Split
    classes: int
    proxy: Proxy

    @property
    def steps(self) -> int:
        return self.proxy.recipe.steps(len(self.train))


class Population(Probe):
    """Each learner has one ReLU layer. Activations are [runs, units, examples]."""

    def __init__(self, task: ProxyTask, runs: int, seed: int) -> None:
        self.task, self.runs, proxy = task, runs, task.proxy
        device, width = task.train.inputs.device, task.train.inputs.shape[1]
        self.inputs, self.dev_inputs = (
            pad(each.inputs, (0, 1), value=1.0) for each in (task.train, task.dev)
        )
        start = seeds.generator(seed, "weights")
        layers = [
            torch.randn(proxy.hidden, width + 1, generator=start, dtype=torch.float32) / width**0.5,
            torch.randn(task.classes, proxy.hidden, generator=start, dtype=torch.float32)
            * 0.3
            / proxy.hidden**0.5,
            torch.zeros(task.classes, 1, dtype=torch.float32),
        ]
        # Optimisers work element by element, so one flat parameter serves all the learners.
        self.flat = torch.cat([layer.expand(runs, -1, -1).flatten() for layer in layers]).to(device)
        self.flat.grad = gradient = torch.zeros_like(self.flat)
        sizes = [runs * layer.numel() for layer in layers]
        self.layers, self.gradients = (
            [part.view(runs, *layer.shape) for part, layer in zip(flat.split(sizes), layers, strict=True)]
            for flat in (self.flat.detach(), gradient)
        )
        self.optimizer = proxy.recipe.make_optimizer([self.flat.requires_grad_()])
        self.random = seeds.generator(seed, "jitter", device)
        # A large model also fits each example by its quirks, such as rare words. An offset to the example's
        # logits imitates that. A dev example has quirks too, so it gets some training example's offset.
        self.offsets = (
            self.inputs.new_zeros(runs, task.classes, len(task.train)) if proxy.memorisation else None
        )
        self.lookalikes = torch.randint(len(task.train), (len(task.dev),), generator=start).to(device)

    def train_step(self, step: int, batch: Batch) -> Tensor:
        """Train each learner on its row of the batch, and return the logits from before the update."""
        proxy, recipe = self.task.proxy, self.task.proxy.recipe
        inputs, labels = self._gather(batch.indices), self.task.train.labels[batch.indices]
        if proxy.jitter:  # Fresh noise at each visit stands in for data augmentation.
            noise = torch.randn(
                inputs.shape[1:], generator=self.random, dtype=inputs.dtype, device=inputs.device
            )
            inputs[..., :-1].add_(noise[:, :-1], alpha=proxy.jitter)
        hidden, logits = self._forward(inputs, batch.indices)
        if labels.is_floating_point():
            errors = (logits - labels.unsqueeze(1)).clamp_(-3, 3)
        else:
            errors = logits.softmax(1).scatter_add_(
                1, labels.unsqueeze(1), logits.new_full((), -1.0).expand_as(logits)
            )
        if batch.weights is not None:
            errors *= batch.weights.unsqueeze(1)
        rate = recipe.rate(step, self.task.steps, len(self.inputs))
        if self.offsets is not None:
            places = batch.indices.unsqueeze(1).expand_as(errors)
            self.offsets.scatter_add_(2, places, errors * (-proxy.memorisation * rate / recipe.lr))
        errors /= recipe.batch_size

        hidden_errors = torch.ops.aten.threshold_backward(self.layers[1].mT @ errors, hidden, 0)
        torch.bmm(hidden_errors, inputs, out=self.gradients[0])
        torch.bmm(errors, hidden.mT, out=self.gradients[1])
        torch.sum(errors, 2, keepdim=True, out=self.gradients[2])
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.step()
        return logits

    def dev_logits(self, count: int | None = None) -> Tensor:
        """Return [runs, classes, count] for the first `count` dev examples."""
        parts = [
            self._forward(part.expand(self.runs, -1, -1))[1] for part in self.dev_inputs[:count].split(256)
        ]
        logits = torch.cat(parts, 2)
        if self.offsets is not None:
            logits += self.task.proxy.leak * self.offsets[..., self.lookalikes[:count]]
        return logits

    def outcome(self, logits: Tensor, labels: Tensor) -> Outcome:
        if labels.is_floating_point():
            return Outcome.of_losses((logits[:, 0] - labels).square())
        return Outcome.of_logits(logits, labels.expand(self.runs, -1))

    def score(self, indices: Tensor) -> Outcome:
        return self.outcome(self._forward(self._gather(indices), indices)[1], self.task.train.labels[indices])

    def score_dev(self) -> Outcome:
        return self.outcome(self.dev_logits(DEV_FOR_POLICY), self.task.dev.labels[:DEV_FOR_POLICY])

    def _gather(self, indices: Tensor) -> Tensor:
        return self.inputs.index_select(0, indices.flatten()).unflatten(0, indices.shape)

    def _forward(self, inputs: Tensor, indices: Tensor | None = None) -> tuple[Tensor, Tensor]:
        hidden = torch.bmm(self.layers[0], inputs.mT).relu_()
        logits = torch.baddbmm(self.layers[2], self.layers[1], hidden)
        if self.offsets is not None and indices is not None:
            logits += self.offsets.gather(2, indices.unsqueeze(1).expand_as(logits))
        return hidden, logits
