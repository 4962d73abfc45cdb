"""What a policy keeps, read off its weights."""

import math
from typing import Any

import torch

from ndf.selection import features
from ndf.selection.policy import Policy

PHASES = (0.1, 0.3, 0.5, 0.7, 0.9)
LABELS_TRIED = 100
CLIMATES = {  # the lowest and highest levels of the features that adapt
    "lead_by_climate": ("with clean labels", "with many wrong labels"),
    "rank_by_residual": ("with little loss left", "with much loss left"),
}
MEANINGS = {
    "filter": "Chance of being kept",
    "order": "Roughly how often an example is drawn, beside the most drawn",
    "reorder": "Priority within a pass, beside the highest",
}


def keep_table(policy: Policy) -> dict[str, Any]:
    table = {
        "meaning": MEANINGS[policy.mode],
        "label_probability": list(features.DIFFICULTY_CENTRES),
        "progress": list(PHASES),
        "keep": _chances(policy, 0),
    }
    for name, climates in CLIMATES.items():
        if name in policy.features:
            table |= {"climates": list(climates), "keep_otherwise": _chances(policy, -1)}
    return table


def _chances(policy: Policy, level: int) -> list[list[float]]:
    """By the label's probability (rows) and the run's progress (columns), at one `level` of the climate.

    It is for an example seen once, half an epoch ago, by a middling learner; other classes share the
    remaining probability evenly, and the result is averaged over labels. To a policy that reads ranks, the
    rows are evenly spaced from the highest loss to the lowest.
    """
    classes = policy.classes or 2
    levels = torch.tensor(features.DIFFICULTY_CENTRES)
    tried = min(classes, LABELS_TRIED)
    p, labels = levels.repeat(tried), torch.arange(tried).repeat_interleave(len(levels))
    logits = (
        ((1 - p) / (classes - 1))[:, None].repeat(1, classes).scatter(1, labels[:, None], p[:, None]).log()
    )
    columns = []
    for progress in PHASES:
        state = features.State(
            loss=-p.log(),
            logits=logits,
            labels=labels,
            age=torch.full_like(p, 0.5),
            visits=torch.ones_like(p),
            lengths=torch.full_like(p, 0.5) if policy.about.get("reads") == "text" else None,
            leads=p.logit(),
            noise=features.NOISE_CENTRES[level],
            error=features.NOISE_CENTRES[level],
            weakness=0.0,
            residual=features.RESIDUAL_CENTRES[level],
            epochs=1.0,
            progress=progress,
            classes=classes,
            batch_size=len(levels),
            mean_loss=torch.tensor(math.log(classes) / 3),
            dev_accuracy=0.8,
        )
        scores = policy.judge(state)
        if policy.mode == "filter" or policy.keeps_everything:
            columns.append(policy.chances(scores).view(tried, -1).mean(0))
        else:
            rates = torch.nn.functional.logsigmoid(scores.view(tried, -1).mean(0))
            columns.append((rates - rates.max()).exp())
    return torch.stack(columns, 1).tolist()
