"""What a label policy did to a data set, counted and put into words."""

from collections.abc import Sequence
from typing import Any

import torch

from ndf.labels.pool import Pool
from ndf.policy.label_policy import LabelPolicy

MOST_CASES, MOST_SENTENCES = 40, 5


def cases(pool: Pool, policy: LabelPolicy) -> list[dict[str, Any]]:
    """Count the actions by label, and by the class that an example reads as. The most acted on come first."""
    found, rows, names = pool.screen(policy), pool.unchecked, policy.class_names
    assert found.labels is not None
    given, keep = pool.trusted.given[rows], found.keep[rows]
    reading = policy.mistakes.joint(pool.scores[rows], torch.full_like(given, -1)).argmax(1)
    cells = given * len(names) + reading
    examples, relabelled, dropped = (
        part.bincount(minlength=len(names) ** 2)
        for part in (cells, cells[keep & (found.labels[rows] != given)], cells[~keep])
    )
    acted = relabelled + dropped
    return [
        {
            "label": names[cell // len(names)],
            "reads_as": names[cell % len(names)],
            "examples": int(examples[cell]),
            "relabelled": int(relabelled[cell]),
            "dropped": int(dropped[cell]),
        }
        for cell in acted.argsort(descending=True, stable=True)[:MOST_CASES].tolist()
        if acted[cell]
    ]


def lessons(policy: LabelPolicy, counted: Sequence[dict[str, Any]]) -> list[str]:
    sentences = []
    if policy.similarity is not None:
        sentences.append("It drops examples that are unlike the trusted rows.")
    if policy.balance:
        sentences.append("It thins the classes that are commoner here than in the trusted rows.")
    for case in [case for case in counted if case["label"] != case["reads_as"]][:MOST_SENTENCES]:
        parts = sorted([(case["relabelled"], "relabels"), (case["dropped"], "drops")], reverse=True)
        (count, verb), (rest, other) = parts
        share = count / case["examples"]
        amount = "most" if share > 0.5 else "many" if share > 0.2 else "some"
        sentences.append(
            f"It {verb} {amount} items labelled {case['label']} that read as {case['reads_as']} "
            f"({count:,} of {case['examples']:,}" + f", and {other} {rest:,}" * (rest > 0) + ")."
        )
    return sentences
