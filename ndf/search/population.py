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
from ndf.data.encoding.text import PAD
from ndf.learners.learner import Proxy
from ndf.policy.outcome import Outcome
from ndf.selectors.protocol import Batch, Probe

DEV_FOR_POLICY = 500


@dataclass(frozen=True, kw_only=True)
class ProxyTask:
    """The inputs are fixed features, or else word ids. Labels that are floats make it a regression."""

    train: Split
    dev: Split
    classes: int
    proxy: Proxy

    @property
    def steps(self) -> int:
        return self.proxy.recipe.steps(len(self.train))


class Population(Probe):
    """Logits are [runs, classes, examples]. A subclass gives the learners' layers and their gradients."""

    inputs: Tensor
    dev_inputs: Tensor

    def __init__(self, task: ProxyTask, runs: int, seed: int) -> None:
        self.task, self.runs, proxy = task, runs, task.proxy
        device, start = task.train.inputs.device, seeds.generator(seed, "weights")
        self.inputs, self.dev_inputs = self._prepared(task.train.inputs), self._prepared(task.dev.inputs)
        layers = self._initial_layers(start)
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
        # A large model also fits each example by its quirks. An offset to the example's logits imitates
        # that. A dev example has quirks too, so it gets some training example's offset.
        self.offsets = gradient.new_zeros(runs, task.classes, len(task.train)) if proxy.memorisation else None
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
        activations, logits = self._remembering(inputs, batch.indices)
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
        self._backward(inputs, activations, errors.div_(recipe.batch_size))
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
        return self.outcome(
            self._remembering(self._gather(indices), indices)[1], self.task.train.labels[indices]
        )

    def score_dev(self) -> Outcome:
        return self.outcome(self.dev_logits(DEV_FOR_POLICY), self.task.dev.labels[:DEV_FOR_POLICY])

    def _gather(self, indices: Tensor) -> Tensor:
        return self.inputs.index_select(0, indices.flatten()).unflatten(0, indices.shape)

    def _remembering(self, inputs: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Make a forward pass over training examples, with what has been memorised of them."""
        activations, logits = self._forward(inputs)
        if self.offsets is not None:
            logits += self.offsets.gather(2, indices.unsqueeze(1).expand_as(logits))
        return activations, logits

    def _prepared(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def _initial_layers(self, random: torch.Generator) -> list[Tensor]:
        raise NotImplementedError

    def _forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the activations that `_backward` needs, and the logits."""
        raise NotImplementedError

    def _backward(self, inputs: Tensor, activations: Tensor, errors: Tensor) -> None:
        """Fill `gradients`. `errors` is the gradient of the loss with respect to the logits."""
        raise NotImplementedError


class Mlps(Population):
    """Each learner has one ReLU layer. Activations are [runs, units, examples]."""

    def _prepared(self, inputs: Tensor) -> Tensor:
        return pad(inputs, (0, 1), value=1.0)

    def _initial_layers(self, random: torch.Generator) -> list[Tensor]:
        width, hidden, classes = self.inputs.shape[1] - 1, self.task.proxy.hidden, self.task.classes
        return [
            torch.randn(hidden, width + 1, generator=random, dtype=torch.float32) / width**0.5,
            torch.randn(classes, hidden, generator=random, dtype=torch.float32) * 0.3 / hidden**0.5,
            torch.zeros(classes, 1, dtype=torch.float32),
        ]

    def _forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        hidden = torch.bmm(self.layers[0], inputs.mT).relu_()
        return hidden, torch.baddbmm(self.layers[2], self.layers[1], hidden)

    def _backward(self, inputs: Tensor, activations: Tensor, errors: Tensor) -> None:
        hidden_errors = torch.ops.aten.threshold_backward(self.layers[1].mT @ errors, activations, 0)
        torch.bmm(hidden_errors, inputs, out=self.gradients[0])
        torch.bmm(errors, activations.mT, out=self.gradients[1])
        torch.sum(errors, 2, keepdim=True, out=self.gradients[2])


class BagsOfWords(Population):
    """Each learner is linear in a text's words. Like a real text model, it memorises through the rare ones.

    Its weights are [runs, classes, words].
    """

    def _prepared(self, inputs: Tensor) -> Tensor:
        return inputs.long()

    def _initial_layers(self, random: torch.Generator) -> list[Tensor]:
        words = 1 + int(max(self.inputs.max(), self.dev_inputs.max()))
        return [torch.zeros(self.task.classes, words, dtype=torch.float32)]

    def _places(self, inputs: Tensor) -> Tensor:
        return inputs.flatten(1).unsqueeze(1).expand(-1, self.task.classes, -1)

    def _forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        self.layers[0][..., PAD] = 0
        scale = inputs.count_nonzero(-1).clamp_(min=1).float().rsqrt_().unsqueeze(1)
        votes = self.layers[0].gather(2, self._places(inputs)).unflatten(2, inputs.shape[1:])
        return scale, votes.sum(-1) * scale

    def _backward(self, inputs: Tensor, activations: Tensor, errors: Tensor) -> None:
        shares = (errors * activations).unsqueeze(-1).expand(-1, -1, -1, inputs.shape[-1])
        self.gradients[0].zero_().scatter_add_(2, self._places(inputs), shares.flatten(2))


def population_for(task: ProxyTask, runs: int, seed: int) -> Population:
    return (Mlps if task.train.inputs.is_floating_point() else BagsOfWords)(task, runs, seed)
