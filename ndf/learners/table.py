"""A small ReLU MLP for tables, whose encoder has already scaled them."""

from functools import partial
from itertools import pairwise

from torch import nn

from ndf.learners.learner import NEVER, PROXY_ADAMW, Learner, Proxy, Recipe, Task
from ndf.learners.mlp import PAPER

PROXY = Proxy(recipe=PROXY_ADAMW, hidden=64)


def table_mlp(task: Task, hidden: tuple[int, ...]) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in pairwise((task.sample.shape[1], *hidden)):
        layers += [nn.Linear(before, after), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(hidden[-1], task.classes))


SMALL_TABLE = Learner(
    name="table-small",
    reads="table",
    network=partial(table_mlp, hidden=(64,)),
    tuned=Recipe(optimizer="adamw", lr=0.02, batch_size=128, epochs=6, weight_decay=0.05, warmup=0.1),
    paper=PAPER,
    proxy=PROXY,
    bfloat16_from=NEVER,
)
TABLE = Learner(
    name="table",
    reads="table",
    network=partial(table_mlp, hidden=(128, 128)),
    tuned=Recipe(optimizer="adamw", lr=0.01, batch_size=128, epochs=6, weight_decay=0.05, warmup=0.1),
    paper=PAPER,
    small=SMALL_TABLE,
    proxy=PROXY,
    one_thread=True,
    bfloat16_from=NEVER,
)
