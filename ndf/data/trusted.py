"""Trusted rows: reading them, and putting them in the place of their twins in the training data."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

MOST_COPIES = 10  # Inputs that repeat more often than this, such as a blank text, are alike only by chance.


@dataclass(frozen=True)
class Trusted:
    """The examples are the training rows, and after them the trusted rows that have no twin there."""

    given: Tensor  # Each example's label in the training data, or −1 if it is not there.
    labels: Tensor  # Each example's trusted label, or −1 if it has none.
    rows: Tensor  # These are the trusted examples, without their copies.

    @classmethod
    def none(cls, given: Tensor) -> "Trusted":
        return cls(given, torch.full_like(given, -1), given[:0])

    @property
    def best_labels(self) -> Tensor:
        return torch.where(self.labels >= 0, self.labels, self.given)

    @property
    def twins(self) -> int:
        return int((self.given[self.rows] >= 0).sum())

    @property
    def corrected(self) -> int:
        given = self.given[self.rows]
        return int(((given >= 0) & (given != self.labels[self.rows])).sum())


def match(
    hashes: np.ndarray, given: Tensor, dev_hashes: np.ndarray, truth: Tensor, known: Tensor | None = None
) -> tuple[Trusted, Tensor]:
    """Pair trusted rows with training rows of equal inputs. Also return the trusted rows that must be added.

    Every copy of a trusted row gets its label and they count as one, so no copy is on the other side of an
    episode or a fold. `known` gives the training row that each trusted row is, or −1 where that is unknown.
    """
    twins, checked = defaultdict(list), defaultdict(list)
    for row in np.flatnonzero(np.isin(hashes, dev_hashes)).tolist():
        twins[hashes[row]].append(row)
    for place, key in enumerate(dev_hashes):
        checked[key].append(place)
    own = [-1] * len(truth) if known is None else known.tolist()
    labels, rows, added = torch.full_like(given, -1), set[int](), []
    for key, places in checked.items():
        copies, named = twins[key], [place for place in places if own[place] >= 0]
        if len(copies) > MOST_COPIES:
            rows.update(own[place] for place in named)
            added += [place for place in places if own[place] < 0]
        elif copies:
            labels[copies] = truth[places].mode().values
            rows.add(own[named[0]] if named else copies[0])
        else:
            added.append(places[int(truth[places].mode().indices)])
        for place in named:
            labels[own[place]] = truth[place]
    extra = torch.tensor(sorted(added), dtype=torch.long)
    distinct = torch.tensor([*sorted(rows), *range(len(given), len(given) + len(extra))], dtype=torch.long)
    given = torch.cat([given, torch.full_like(extra, -1)])
    return Trusted(given, torch.cat([labels, truth[extra]]), distinct), extra
