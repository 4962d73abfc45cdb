"""`ndf.clean`: a user's own data set, with trusted rows put in and a label policy applied."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset, Subset

from ndf.data.encoding.text import FIRST_WORD, PAD
from ndf.data.splits import row_hashes
from ndf.data.trusted import Trusted, match
from ndf.errors import NdfError
from ndf.labels.cleaning import require_trusted
from ndf.labels.fixed_features import wide_features
from ndf.labels.pool import Pool
from ndf.loader import batches
from ndf.loader.lengths import checked_lengths
from ndf.loader.reader import Reader
from ndf.policy.label_policy import LabelPolicy
from ndf.policy.policy import Policy
from ndf.selectors.methods import find_method

INPUT_KEYS = ("input_ids", "pixel_values")
SIDE, MOST_TOKENS = 32, 512  # Images and texts are cut to these sizes for the fixed features.
FEWEST_TOKENS = 16  # Rows of fewer integers than this, all of one length, are a table's.


class Unreadable(NdfError):
    """The examples are not a tensor and a class number each."""


class Examples(NamedTuple):
    """A data set and its trusted rows, in the form that the fixed features take."""

    inputs: Tensor
    reads: str
    trusted: Trusted
    added: Tensor  # These rows of the dev set follow the data set's own.


@dataclass(eq=False)
class Cleaned(Dataset[Any]):
    """Example i is number `rows[i]` of the data set followed by the dev set, with the label `labels[i]`."""

    dataset: Any
    dev: Any
    rows: list[int]
    labels: list[int]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, place: int) -> Any:
        row, size = self.rows[place], len(self.dataset)
        example = self.dataset[row] if row < size else self.dev[row - size]
        old = example[key := _label_key(example)]
        label = old.new_tensor(self.labels[place]) if isinstance(old, Tensor) else self.labels[place]
        return {**example, key: label} if isinstance(example, Mapping) else (*example[:-1], label)


def clean(dataset: Any, policy: str | Path | Policy, dev: Any = None) -> Cleaned:
    """Return the examples that a policy from `train_policy(..., dev=)` keeps, with its labels.

    The rows of `dev` replace their twins, or else are added. A policy of another kind changes nothing more.
    """
    found = find_method(policy).cleaner
    examples = read_examples(dataset, dev)
    trusted, size = examples.trusted, len(dataset)
    keep, labels = torch.ones_like(trusted.given, dtype=torch.bool), trusted.best_labels
    if found:
        _require_fit(found, examples)
        screen = Pool(wide_features(examples.inputs), trusted, len(found.class_names)).screen(found)
        keep, labels = screen.keep, labels if screen.labels is None else screen.labels
    rows = torch.cat([torch.arange(size), size + examples.added])
    return Cleaned(dataset, dev, rows[keep].tolist(), labels[keep].tolist())


def cleaned_once(dataset: Any, policy: LabelPolicy, lengths: Any) -> tuple[Cleaned, Any]:
    """Return the data set as the policy leaves it, unless `clean` made it, and its examples' lengths."""
    whole = dataset
    while isinstance(whole, Subset):
        whole = whole.dataset
    if isinstance(whole, Cleaned):
        return dataset, lengths
    cleaned, known = clean(dataset, policy), checked_lengths(lengths, len(dataset))
    return cleaned, None if known is None else known[cleaned.rows]


def _require_fit(policy: LabelPolicy, examples: Examples) -> None:
    if policy.encoder:
        raise NdfError(f"this policy reads files through {policy.encoder}; use apply-policy, and then export")
    if policy.reads != examples.reads:
        raise NdfError(f"this policy does not fit: it is for {policy.reads}s, not {examples.reads}s")
    policy.require_fit(max(len(policy.class_names), int(examples.trusted.best_labels.max()) + 1))
    require_trusted(policy, examples.trusted)


def read_examples(dataset: Any, dev: Any) -> Examples:
    values, given = _read(dataset)
    checked, truth = ([], given[:0]) if dev is None else _read(dev)
    if checked:
        shape, theirs, last = values[0].shape, checked[0].shape, max(1, int(given.max()))
        if checked[0].is_floating_point() and theirs != shape and all(v.shape == shape for v in values):
            raise NdfError(f"dev's inputs have the shape {[*theirs]}, and the data set's {[*shape]}")
        if truth.max() > last:
            raise NdfError(f"dev has the label {int(truth.max())}, and the data set's go up to {last}")
    inputs, reads = _stacked(values + checked, _has_tokens(dataset[0]))
    if dev is None:
        return Examples(inputs, reads, Trusted.none(given), given[:0])
    hashes = row_hashes(inputs)
    trusted, added = match(hashes[: len(given)], given, hashes[len(given) :], truth)
    return Examples(torch.cat([inputs[: len(given)], inputs[len(given) + added]]), reads, trusted, added)


def _has_tokens(example: Any) -> bool:
    return isinstance(example, Mapping) and "input_ids" in example


def _label_key(example: Any) -> Any:
    if isinstance(example, Mapping):
        return next((key for key in batches.LABEL_KEYS if key in example), None)
    return -1 if isinstance(example, list | tuple) and len(example) > 1 else None


def _read(dataset: Any) -> tuple[list[Tensor], Tensor]:
    values, labels = [], []
    for row in range(batches.size_of(dataset)):
        with Reader.borrowed_randomness(0):  # Twins then get the same random transforms, and stay equal.
            example = dataset[row]
        value, label = _parts(example)
        values.append(value)
        labels.append(label)
    return values, torch.tensor(labels)


def _parts(example: Any) -> tuple[Tensor, int]:
    unreadable = Unreadable(
        "to act on labels, each example must be (tensor, class number), or a dict with a label and "
        f"{' or '.join(INPUT_KEYS)} or one other entry"
    )
    if (key := _label_key(example)) is None:
        raise unreadable
    others: list[Any]
    if isinstance(example, Mapping):
        others = [name for name in INPUT_KEYS if name in example] or [name for name in example if name != key]
    else:
        others = list(range(len(example) - 1))
    try:
        (place,) = others
        value, label = (
            each.detach().cpu() if isinstance(each, Tensor) else torch.from_numpy(np.array(each))
            for each in (example[place], example[key])
        )
    except (TypeError, ValueError):
        raise unreadable from None
    if label.ndim or label.is_floating_point() or label < 0:
        raise unreadable
    if value.ndim == 3 and value.shape[0] in (1, 3):
        sides = [min(SIDE, side) for side in value.shape[1:]]
        value = interpolate(value[None].float(), sides, mode="area")[0]
    elif value.ndim == 1 and not value.is_floating_point():
        mask = example.get("attention_mask") if isinstance(example, Mapping) else None
        value = value if mask is None else value[torch.as_tensor(mask).cpu().bool()]
        return value[:MOST_TOKENS].long(), int(label)
    return value.float(), int(label)


def _stacked(values: list[Tensor], tokens: bool) -> tuple[Tensor, str]:
    ragged = len({value.shape for value in values}) > 1
    if not values[0].is_floating_point():
        ids = pad_sequence(values, batch_first=True, padding_value=PAD - FIRST_WORD)
        if tokens or ragged or (ids.shape[1] >= FEWEST_TOKENS and ids.min() >= 0):
            return ids.int() + FIRST_WORD, "text"
    if ragged:
        raise Unreadable("to act on labels, the examples' inputs must all have one shape")
    inputs = torch.stack(values).float().nan_to_num_(0, 0, 0)
    if inputs.ndim == 4 and inputs.shape[1] in (1, 3):  # The features expect the range of 8-bit pixels.
        mean, spread = inputs.mean(), inputs.std().clamp(min=1e-6)
        return inputs.sub_(mean).mul_(64 / spread).add_(128).permute(0, 2, 3, 1), "image"
    inputs = inputs.reshape(len(inputs), -1)
    return (inputs - inputs.mean(0)) / inputs.std(0).clamp(min=1e-6), "table"
