"""A format-1 policy: its scores, and the table that describes it."""

import math
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from ndf.policy import describe
from ndf.policy.file import read_policy
from ndf.policy.policy import Policy
from ndf.selectors.format1.features import FEATURES, NOISE_CENTRES, RESIDUAL_CENTRES, State
from ndf.selectors.protocol import Needs


@dataclass(frozen=True, kw_only=True, eq=False)
class Format1Policy(Policy):
    """`weights` holds each layer's matrix and then its bias."""

    version: ClassVar[int] = 1

    features: tuple[str, ...]
    hidden: tuple[int, ...]  # These are the widths of the tanh layers. With none, the policy is linear.

    @property
    def layers(self) -> list[tuple[int, int]]:
        features = [FEATURES[name] for name in self.features]
        width = sum(each.gate_count * (each.rows or self.classes or 0) for each in features)
        return list(pairwise([width, *self.hidden, 1]))

    @property
    def weight_count(self) -> int:
        return sum((before + 1) * after for before, after in self.layers)

    def checks(self) -> dict[str, bool]:
        return super().checks() | {
            "features": isinstance(self.features, tuple)
            and bool(self.features)
            and all(name in list(FEATURES) for name in self.features),
            "hidden": isinstance(self.hidden, tuple) and all(type(n) is int and n > 0 for n in self.hidden),
        }

    def for_losses(self) -> "Format1Policy":
        """A policy that reads margins would take bare losses for wrong labels, so another stands in."""
        if "lead_by_climate" not in self.features:
            return self
        stand_in = read_policy(Path(__file__).with_name("general-losses.safetensors"), {1: Format1Policy})
        assert isinstance(stand_in, Format1Policy)
        return stand_in.converted(self.mode, self.signal)

    def scores(self, state: State) -> Tensor:
        gated = [
            (rows, gate)
            for feature in (FEATURES[name] for name in self.features)
            for rows in [feature.compute(state).reshape(-1, len(state.loss))]
            for gate in feature.gates(state)
        ]
        start, weights = 0, self.weights
        if not self.hidden:  # Most gates are zero, so skipping them saves most of the work.
            total = state.constant(weights[-1])
            for rows, gate in gated:
                if gate:
                    total = torch.addmv(total, rows.T, weights[start : start + len(rows)], alpha=gate)
                start += len(rows)
            return total
        values = torch.cat([gate * rows for rows, gate in gated])
        for depth, (before, after) in enumerate(self.layers):
            matrix, bias = weights[start : start + (before + 1) * after].split([before * after, after])
            values = torch.addmm(
                bias[:, None], matrix.view(after, before), values.tanh() if depth else values
            )
            start += (before + 1) * after
        return values[0]


def needs_of(policy: Format1Policy) -> Needs:
    fresh = policy.signal == "fresh"
    return Needs(
        table=True,
        logits=bool({"probabilities", "margin"} & set(policy.features)) and not fresh,
        scores=3 if fresh else 0,
        dev_share=0.1 if "dev_accuracy" in policy.features else 0,
        dev_limit=500,
    )


def keep_table(policy: Format1Policy) -> dict[str, Any]:
    def log_rates(progress: float, level: int) -> Tensor:
        outcome = describe.probe_outcomes(policy.classes or 2)
        ones = torch.ones_like(outcome.loss)
        state = State(
            loss=outcome.loss,
            margin=(-outcome.loss).exp().logit(),
            labels=outcome.label,
            logits=outcome.logits,
            age=ones / 2,
            visits=ones,
            lengths=ones / 2 if policy.about.get("reads") == "text" else None,
            progress=progress,
            epochs=1.0,
            classes=policy.classes or 2,
            batch_size=len(describe.LABEL_PROBABILITIES),
            mean_loss=ones[0] * math.log(policy.classes or 2) / 3,
            dev_accuracy=0.8,
            noise=NOISE_CENTRES[-level],
            error=NOISE_CENTRES[-level],
            weakness=0.0,
            residual=RESIDUAL_CENTRES[-level],
        )
        return torch.nn.functional.logsigmoid(policy.scores(state))

    kinds = {"lead_by_climate": describe.BY_NOISE, "rank_by_residual": describe.BY_LOSS_LEFT}
    return describe.table_of(policy, log_rates, next((kinds[n] for n in policy.features if n in kinds), ()))
