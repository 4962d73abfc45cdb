import io
import random

import datasets
import numpy as np
import torch
from click.testing import CliRunner
from PIL import Image

from ndf.cli import main
from ndf.selection import features
from ndf.selectors.methods import BASELINES, Method, find_method
from ndf.policy.policy import Policy
from ndf.selectors.protocol import Context

COLOURS = ("red", "green", "blue")
MOODS = ("=1+1", "<img src=x onerror=\"document.title='run'\"> $\\bad{$")


def cli(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def refused(*arguments):
    """The one line that a command fails with."""
    result = cli(*arguments)
    errors = [line for line in result.stderr.splitlines() if line.startswith("Error: ")]
    assert result.exit_code != 0 and not result.stdout
    assert errors == result.stderr.splitlines()[-1:]
    return errors[0]


def picture(colour, seed=0, side=12):
    pixels = np.random.default_rng(seed).integers(0, 120, (side, side, 3), dtype=np.uint8)
    pixels[..., colour] += 120
    return Image.fromarray(pixels)


def write_split(folder, split, columns, kinds=None):
    table = datasets.Dataset.from_dict(columns, features=kinds and datasets.Features(kinds))
    table.to_parquet(folder / f"{split}-00000-of-00001.parquet")


def write_images(folder):
    for split, size in (("train", 150), ("test", 30)):
        images = []
        for row in range(size):
            picture(row % 3, seed=size + row).save(png := io.BytesIO(), "PNG")
            images.append({"bytes": png.getvalue(), "path": None})
        kinds = {"img": datasets.Image(), "label": datasets.ClassLabel(names=list(COLOURS))}
        write_split(folder, split, {"img": images, "label": [row % 3 for row in range(size)]}, kinds)
    return folder


def write_texts(folder):
    dice = random.Random(0)
    for split, size in (("train", 200), ("test", 40)):
        labels = sorted(row % 2 for row in range(size))  # sorted by label, as IMDB is
        filler = ["the", "film", "was", "NA", "<b>plot</b>", f"only{split}"]
        texts = [
            " ".join([*dice.choices(filler, k=dice.randint(1, 9)), ("awful", "great")[label]])
            for label in labels
        ]
        write_split(folder, split, {"text": texts, "label": [MOODS[label] for label in labels]})
    return folder


def write_table(path, size=300, flipped=()):
    """A row's class is the sign of `x`, but for the `flipped` rows."""
    dice, lines = random.Random(0), ["x,colour,label"]
    for row in range(size):
        x = round(dice.uniform(1, 3), 3) * (-1) ** row
        lines.append(f"{x},{dice.choice(COLOURS)},{('low', '=high')[(x > 0) != (row in flipped)]}")
    path.write_text("\n".join(lines))
    return path


def by_difficulty(*bins, signal="remembered", mode="filter"):
    """A linear policy with these seven logits, hardest first."""
    blank = Policy.blank(signal, features.PORTABLE, 10, mode=mode)
    return blank.with_weights(torch.cat([torch.tensor(bins).float(), blank.weights[len(bins) :]]))


def drop_easy(signal="remembered"):
    return by_difficulty(9, 9, 9, 9, 0, -9, -9, signal=signal)


def favour_hard(signal="remembered", mode="order"):
    """An ordering that also reads the history summary."""
    blank = Policy.blank(signal, (*features.PORTABLE, "history"), 10, mode=mode)
    return blank.with_weights(torch.tensor([1.0, 1, 1, 1, 0, -2, -4, *[0] * 9, 0.5, 0.5, 0.5, 0]))


METHODS = {
    **{name: find_method(name) for name in BASELINES},
    **{signal: Method(signal, drop_easy(signal)) for signal in ("remembered", "fresh")},
    **{mode: Method(mode, favour_hard(mode=mode)) for mode in ("order", "reorder")},
    "fresh order": Method("fresh order", favour_hard("fresh")),
}


class Scripted:
    """A selector driven by a learner whose loss on each example is fixed."""

    def __init__(self, make, losses, batch_size=10, steps=100, seed=0, **more):
        chance = (-losses).exp()
        self.logits, self.scored = torch.stack([chance, 1 - chance], 1).log(), []
        labels = torch.zeros(len(losses), dtype=torch.long)
        self.context = Context(
            labels=labels, classes=2, batch_size=batch_size, steps=steps, seed=seed, score=self.score, **more
        )
        self.selector, self.batches, self.weights = make(self.context), [], []
        for step in range(steps):
            indices, weights = self.selector.batch(step)
            assert len(indices) == batch_size
            self.selector.observe(step, indices, self.logits[indices])
            self.batches.append(indices)
            self.weights.append(weights)
        self.order = torch.cat(self.batches)

    def score(self, indices):
        self.scored.append(indices)
        return self.logits[indices]


def same_weights(first, second):
    other = second.state_dict()
    return all(torch.equal(tensor, other[name]) for name, tensor in first.state_dict().items())
