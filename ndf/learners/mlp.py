"""The paper's tanh MLP: 784-500-10 on MNIST."""

from functools import partial

from torch import nn

from ndf.learners.learner import PROXY_SGD, Learner, Pixels, Proxy, Recipe, Task


def mlp(task: Task, hidden: int) -> nn.Module:
    first = nn.Linear(task.sample[0].numel(), hidden)
    nn.init.normal_(first.bias)  # tanh is odd, so it needs varied biases to learn even functions.
    return nn.Sequential(Pixels(task.sample), nn.Flatten(), first, nn.Tanh(), nn.Linear(hidden, task.classes))


PAPER = Recipe(optimizer="sgd", lr=0.01, batch_size=20, epochs=8)
PROXY = Proxy(recipe=PROXY_SGD, hidden=64)

SMALL_MLP = Learner(
    name="mlp-small",
    reads="image",
    network=partial(mlp, hidden=128),
    tuned=Recipe(optimizer="nesterov", lr=0.1, batch_size=64, epochs=4, weight_decay=1e-4, warmup=0.1),
    paper=PAPER,
    proxy=PROXY,
    bfloat16_from=256,
)
MLP = Learner(
    name="mlp",
    reads="image",
    network=partial(mlp, hidden=500),
    tuned=Recipe(optimizer="nesterov", lr=0.15, batch_size=128, epochs=4, weight_decay=1e-4, warmup=0.1),
    paper=PAPER,
    small=SMALL_MLP,
    proxy=PROXY,
    subset=32_000,
    trial_pairs=10,
    bfloat16_from=64,
)
