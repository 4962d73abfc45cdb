"""Applying a label policy to a data set, before training."""

from dataclasses import replace

import torch
from torch import Tensor

from ndf.data.dataset import Data
from ndf.data.trusted import Trusted
from ndf.devices import clock
from ndf.errors import NdfError
from ndf.labels.embeddings import embed_data
from ndf.labels.fixed_features import wide_features
from ndf.labels.pool import Pool
from ndf.policy.label_policy import LabelPolicy
from ndf.progress import Progress
from ndf.selectors.screened import Screen

FEWEST_TRUSTED = 20


def embedded(
    data: Data, trusted: Trusted, encoder: str, device: torch.device, progress: Progress
) -> tuple[Tensor, float]:
    """Return the embeddings and their seconds. Added rows go separately, so the cache serves the rest."""
    parts = [
        embed_data(replace(data, train=data.train.take(rows)), encoder, device, progress)
        for rows in ((trusted.given >= 0).nonzero()[:, 0], (trusted.given < 0).nonzero()[:, 0])
        if len(rows)
    ]
    return torch.cat([points for points, _ in parts]), sum(about["seconds"] for _, about in parts)


def require_trusted(policy: LabelPolicy, trusted: Trusted) -> None:
    if policy.similarity is not None and len(trusted.rows) < FEWEST_TRUSTED:
        raise NdfError("this policy keeps what is like the trusted rows, so it needs them too; pass --dev")


def require_applicable(policy: LabelPolicy, data: Data, trusted: Trusted) -> None:
    policy.for_classes(data.classes)
    if policy.reads != data.encoder.kind:
        raise NdfError(f"this policy does not fit: it is for {policy.reads}s, not {data.encoder.kind}s")
    require_trusted(policy, trusted)


def clean_data(
    data: Data,
    trusted: Trusted,
    policy: LabelPolicy,
    device: torch.device,
    progress: Progress,
    one_thread: bool,
) -> Screen:
    if policy.encoder:
        points, seconds = embedded(data, trusted, policy.encoder, device, progress)
    start = clock(device)
    if not policy.encoder:
        points, seconds = wide_features(data.train.inputs), 0.0
    found = Pool(points, trusted, len(data.classes)).screen(policy.for_classes(data.classes))
    changed = int((found.keep & (found.labels != data.train.labels)).sum())
    progress.say(f"The policy relabels {changed:,} and drops {found.left_out:,} of {len(points):,} examples.")
    width = torch.get_num_threads() if one_thread and device.type == "cpu" else 1
    return replace(found, seconds=(seconds + clock(device) - start) * width)
