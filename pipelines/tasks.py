"""The tasks that the general policies are learned on, drawn at random to cover the runs that people make.

The real data is the training splits of MNIST, CIFAR-10 and IMDB. The rest is made up.
"""

import math
import random
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

import ndf
from ndf import checkpoints, seeds
from ndf.data.dataset import Split
from ndf.labels.fixed_features import bag_of_words, fixed_features
from ndf.learners.learner import Proxy, Recipe
from ndf.search.population import ProxyTask

FEATURES = Path("checkpoints/general/features.ndf")
DEV = 6000
MOST_TRAINED = 48_000  # This many examples bound the cost of an episode.
MOST_TRAINED_LONG = 100_000  # Large data with wrong labels needs longer to show what pays.
# These are the chances of each kind of task, in per cent.
SOURCES = {
    "mnist": 34,
    "cifar10": 7,
    "imdb": 3,
    "words": 14,
    "topics": 6,
    "teacher": 8,
    "table": 21,
    "clusters": 7,
}
TEXTS = ("words", "topics")
# Wrong labels cannot be told from overlapping classes, so these get none. Rewarding a policy for seeing
# through them would teach it to drop the rarer class of a clean table.
OVERLAPPING = ("table", "teacher", "regression")

Sources = dict[str, Split]


@dataclass(frozen=True)
class Drawn:
    task: ProxyTask
    kind: str
    noisy: bool  # Some training labels are wrong. Dev labels are always right.
    imbalanced: bool
    weighted: bool  # The loop applies loss weights.


def load_sources() -> Sources:
    """Describe each real training split by fixed features, which are made once and then cached."""
    if not FEATURES.exists():
        splits = {name: ndf.load_data(name).train for name in ("mnist", "cifar10", "imdb")}
        described = {name: [fixed_features(s.inputs), s.labels] for name, s in splits.items()}
        described["words"] = [bag_of_words(splits["imdb"].inputs, 10_000, 96), splits["imdb"].labels]
        checkpoints.write(FEATURES, described)
    return {name: Split(*tensors) for name, tensors in checkpoints.read(FEATURES).items()}


def draw_task(
    sources: Sources, seed: int, regression: bool = False, device: torch.device = seeds.CPU
) -> Drawn:
    """With `regression`, a quarter of the tasks have continuous targets."""
    dice, tensors = random.Random(seed), torch.Generator().manual_seed(seed)
    kind = dice.choices(list(SOURCES), list(SOURCES.values()))[0]
    kind = "regression" if regression and dice.random() < 0.25 else kind
    epochs = dice.choice([0.5, 1, 1, 1.5, 2, 2, 2, 2, 3, 4, 4, 6, 6, 6, 8, 8, 12, 12, 20, 30])
    epochs = dice.choice([1, 2, 2, 3, 4, 4, 6, 6, 8, 12, 20]) if kind == "table" else epochs
    epochs = dice.choice([1, 2, 2, 2, 2, 3, 4, 6, 10]) if kind in TEXTS else epochs
    noisy = kind not in OVERLAPPING and dice.random() < 0.35
    long = noisy and kind == "mnist" and dice.random() < 0.6
    epochs = dice.choice([3, 6, 6, 12]) if long else epochs
    most = MOST_TRAINED_LONG if long else MOST_TRAINED
    sizes = [size for size in (512, 1024, 2048, 4096, 8192, 16_384) if 2000 < size * epochs <= most]
    size = sizes[-1] if long else dice.choice(sizes + sizes[-1:] * (0 if kind == "table" else 3))

    if kind in sources:
        inputs, labels = _real(sources[kind], kind, dice)
    else:
        make = MADE_UP[kind]
        inputs, labels = make(2 * (size + DEV), size, dice, tensors)
    classes = 1 if kind == "regression" else int(labels.max()) + 1
    imbalanced = 1 < classes <= 26 and dice.random() < (0.6 if kind == "table" else 0.2)
    rows = _sample(labels, min(size + DEV, len(labels)), imbalanced, dice, tensors)
    inputs, labels, size = inputs[rows], labels[rows], min(size, len(rows) - DEV)
    # Bins are correlated, like the inputs of most real models. That makes a learner feel a noisy gradient.
    if kind == "table" and dice.random() < 0.6:
        inputs = (2 * inputs[:, :9, None] - torch.linspace(-3, 3, 7)).clamp(-1, 1).flatten(1)
    # Columns that say nothing invite overfitting.
    if kind not in TEXTS and inputs.shape[1] <= 32 and dice.random() < (0.6 if kind == "table" else 0.3):
        inputs = torch.cat([inputs, 0.7 * torch.randn(len(rows), 32, generator=tensors)], 1)

    wrong = dice.choice([0.05, 0.1, 0.2, 0.3, 0.3, 0.4]) * noisy
    given = _corrupted(labels[:size], wrong * (0.7 if classes == 2 else 1), classes, dice, tensors)
    task = ProxyTask(
        train=Split(inputs[:size], given).to(device),
        dev=Split(inputs[size:], labels[size:]).to(device),
        classes=classes,
        proxy=_proxy(kind, size, epochs, classes, long, dice),
    )
    return Drawn(task, kind, wrong > 0, imbalanced, weighted=dice.random() < 0.65)


def draw_large_task(sources: Sources, seed: int, device: torch.device = seeds.CPU) -> Drawn:
    """Clean MNIST, at the largest size that the cost allows. A quarter get noise, to be as hard as photos."""
    dice, tensors = random.Random(seed), torch.Generator().manual_seed(seed)
    augmented = dice.random() < 0.25
    epochs = dice.choice([4, 6, 8, 8] if augmented else [1, 1, 1, 2, 2, 2, 3])
    inputs, labels = sources["mnist"].inputs, sources["mnist"].labels
    inputs, labels = (inputs / inputs.std(), labels) if augmented else _real(sources["mnist"], "mnist", dice)
    size = min((MOST_TRAINED_LONG if augmented else MOST_TRAINED) // epochs, len(labels) - DEV)
    rows, classes = torch.randperm(len(labels), generator=tensors), int(labels.max()) + 1
    train, dev = (Split(inputs[part], labels[part]).to(device) for part in (rows[:size], rows[-DEV:]))
    proxy = _proxy("mnist", size, epochs, classes, False, dice)
    proxy = replace(proxy, jitter=dice.choice([0.6, 0.9, 1.2]) * augmented, memorisation=0)
    task = ProxyTask(train=train, dev=dev, classes=classes, proxy=proxy)
    return Drawn(task, "large" + " and augmented" * augmented, False, False, weighted=dice.random() < 0.65)


def _real(source: Split, kind: str, dice: random.Random) -> tuple[Tensor, Tensor]:
    inputs, labels = source.inputs, source.labels
    if kind == "words":
        return inputs[:, : dice.choice([16, 48, 96, 96])], labels
    # Fewer classes bring a proxy's error down to that of a real learner on all ten.
    if dice.random() < {"cifar10": 0.8, "mnist": 0.55, "imdb": 0}[kind]:
        chosen = torch.tensor(sorted(dice.sample(range(10), dice.choice([3, 4, 5, 6]))))
        rows = torch.isin(labels, chosen)
        inputs, labels = inputs[rows], torch.searchsorted(chosen, labels[rows])
    if kind == "mnist" and dice.random() < 0.12:  # With few components, the classes overlap.
        inputs = inputs[:, : dice.choice([7, 11, 15])]
    return inputs / inputs.std(), labels


def _smooth_function(inputs: Tensor, outputs: int, dice: random.Random, tensors: torch.Generator) -> Tensor:
    used = dice.choice([3, 5, 7])
    first, bias = torch.randn(used, 24, generator=tensors), torch.randn(24, generator=tensors)
    values = (inputs[:, :used] @ first * 1.5 / used**0.5 + bias / 2).tanh()
    values = values @ torch.randn(24, outputs, generator=tensors)
    return (values - values.mean(0)) / values.std()


def _teacher(count: int, size: int, dice: random.Random, tensors: torch.Generator) -> tuple[Tensor, Tensor]:
    """Labels are sampled from a random network. The lower its sharpness, the more the classes overlap."""
    inputs = torch.randn(count, dice.choice([7, 15, 31]), generator=tensors)
    logits = _smooth_function(inputs, dice.choice([2, 2, 2, 2, 3, 6, 10, 10, 26]), dice, tensors)
    sharpness = dice.choice([0.5, 1, 1.5, 2, 3, 5, 8, 30, 100, 300])
    return inputs, torch.multinomial((sharpness * logits).softmax(1), 1, generator=tensors)[:, 0]


def _table(count: int, size: int, dice: random.Random, tensors: torch.Generator) -> tuple[Tensor, Tensor]:
    """Like most real tables, this has few classes, and columns that only partly predict them."""
    inputs = torch.randn(count, 15, generator=tensors)
    logits = _smooth_function(inputs, dice.choice([2, 2, 2, 2, 2, 3, 7]), dice, tensors)
    if dice.random() < 0.4:  # A linear rule is learned at once, which leaves a policy nothing to gain.
        logits = inputs[:, :7] @ torch.randn(7, logits.shape[1], generator=tensors) / 7**0.5
    sharpness = dice.choice([0.4, 0.7, 0.7, 1, 1.5, 2.5, 4])
    return inputs, torch.multinomial((sharpness * logits).softmax(1), 1, generator=tensors)[:, 0]


def _clusters(count: int, size: int, dice: random.Random, tensors: torch.Generator) -> tuple[Tensor, Tensor]:
    """Each class has a few Gaussian clusters, some of them rare."""
    classes = dice.choice([each for each in (2, 4, 10, 10, 26, 60, 150) if 40 * each <= size])
    clusters, width = classes * dice.choice([1, 3, 8] if classes < 60 else [1, 2]), dice.choice([15, 31])
    shares = 1 / (1 + torch.arange(clusters) // classes)
    members = torch.multinomial(shares, count, replacement=True, generator=tensors)
    distance = dice.uniform(0.8, 1.9) * math.sqrt(2 * math.log(clusters + 2) / width)
    centres = distance * torch.randn(clusters, width, generator=tensors)
    inputs = centres[members] + torch.randn(count, width, generator=tensors)
    return inputs / inputs.std(), members % classes


def _topics(count: int, size: int, dice: random.Random, tensors: torch.Generator) -> tuple[Tensor, Tensor]:
    """Short texts. Words have Zipf's frequencies, and each class favours some of them."""
    classes, words, length = dice.choice([2, 4, 4, 10, 20]), 1500, dice.choice([8, 16, 32])
    favour = dice.uniform(2.2, 4) / length**0.5 * torch.randn(classes, words, generator=tensors)
    frequencies = favour.exp() / (10 + torch.arange(words))
    texts = torch.multinomial(frequencies, count // classes * length, replacement=True, generator=tensors)
    return 1 + texts.view(-1, length), torch.arange(classes).repeat_interleave(count // classes)


def _regression(
    count: int, size: int, dice: random.Random, tensors: torch.Generator
) -> tuple[Tensor, Tensor]:
    inputs = torch.randn(count, dice.choice([7, 15]), generator=tensors)
    mean, spread = _smooth_function(inputs, 2, dice, tensors).T
    noise = (
        torch.randn(count, generator=tensors)
        * dice.choice([0.02, 0.2, 0.5, 1])
        * (dice.random() * spread / 2).exp()
    )
    targets = ((mean + noise) / 2).exp() if dice.random() < 0.3 else mean + noise
    return inputs, (targets - targets.mean()) / targets.std()


MADE_UP = {
    "teacher": _teacher,
    "table": _table,
    "clusters": _clusters,
    "topics": _topics,
    "regression": _regression,
}


def _sample(
    labels: Tensor, count: int, imbalanced: bool, dice: random.Random, tensors: torch.Generator
) -> Tensor:
    rows = torch.randperm(len(labels), generator=tensors)
    if imbalanced:
        classes = int(labels.max()) + 1
        shares = dice.choice([2, 3, 8, 20]) ** -(torch.randperm(classes, generator=tensors) / (classes - 1))
        kept = rows[torch.rand(len(rows), generator=tensors) < shares[labels[rows]]]
        rows = kept if len(kept) >= DEV + 512 else rows
    return rows[:count]


def _corrupted(
    labels: Tensor, share: float, classes: int, dice: random.Random, tensors: torch.Generator
) -> Tensor:
    """Mistakes go to any other class, or always to the next one, as people's often do."""
    if not share:
        return labels
    wrong = torch.rand(len(labels), generator=tensors) < share
    one_sided = share <= 0.2 and dice.random() < 0.4
    return (
        labels + wrong * torch.randint(1, 2 if one_sided else classes, labels.shape, generator=tensors)
    ) % classes


def _proxy(kind: str, size: int, epochs: float, classes: int, long: bool, dice: random.Random) -> Proxy:
    adam = kind in TEXTS or dice.random() < {"mnist": 0.25, "cifar10": 0.25, "imdb": 0.85, "table": 0.9}.get(
        kind, 0.6
    )
    batch_size = 32 if size * epochs < 12_000 or size <= 1024 else 128 if size * epochs > 30_000 else 64
    rate = dice.choice([0.015, 0.025, 0.04] if adam else [0.08, 0.14, 0.22]) * math.sqrt(batch_size / 64)
    # A low rate leaves the learner underfitted, so that many of its misses are worth training on.
    slow = dice.choice([0.3, 0.5, 1] if kind == "table" else [0.25, 1, 1, 1])
    rate *= dice.choice([2, 4]) if kind in TEXTS else 0.5 if long else slow
    recipe = Recipe(
        optimizer="adamw" if adam else "nesterov",
        lr=rate * (0.3 if classes == 1 and not adam else 1),
        batch_size=batch_size,
        epochs=epochs,
        weight_decay=0.05 if adam else dice.choice([1e-4, 5e-4]),
        warmup=0.1,
    )
    if kind in TEXTS or long:
        return Proxy(recipe=recipe, hidden=64)
    memorises = classes <= 26 and dice.random() < {"imdb": 0.8, "cifar10": 0.4, "table": 0.35}.get(kind, 0.2)
    augments = dice.random() < {"cifar10": 0.8, "imdb": 0.1, "mnist": 0.3, "table": 0}.get(kind, 0.25)
    strength = dice.choice([1, 2, 4] if kind == "imdb" else [0.2, 0.5, 1.5]) * (0.3 if classes == 1 else 1)
    return Proxy(
        recipe=recipe,
        hidden=dice.choice([48, 64]),
        jitter=dice.choice([0.2, 0.4, 0.7]) * (0.5 if kind == "teacher" else 1) * augments,
        memorisation=strength * memorises,
        leak=dice.choice([0.1, 0.3, 0.6]),
    )
