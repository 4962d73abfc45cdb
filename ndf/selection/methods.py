"""From what a user types after --policy to something that makes selectors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ndf import files
from ndf.errors import NdfError
from ndf.selection.baselines.hardest import Hardest
from ndf.selection.baselines.infobatch import InfoBatch
from ndf.selection.baselines.plain import Sequential, Uniform, WithReplacement
from ndf.selection.baselines.randdrop import RandDrop
from ndf.selection.baselines.rho_loss import RhoLoss
from ndf.selection.baselines.selective_backprop import SelectiveBackprop
from ndf.selection.baselines.self_paced import SelfPaced
from ndf.selection.filter import Filter
from ndf.selection.observer import Watch
from ndf.selection.online_order import OnlineOrder
from ndf.selection.order import Order
from ndf.selection.policy import MIN_FLOOR, Policy
from ndf.selection.policy_file import load_policy
from ndf.selection.screen import Screen
from ndf.selection.selector import Context, Selector

PRETRAINED = Path(__file__).parents[1] / "pretrained"
DEFAULT, FOR_LOSSES = "general", "general-losses"
DEV_FOR_FEATURES = 500
ONLINE_DEV, ONLINE_DEV_SHARE = 6400, 0.128  # the paper's, of CIFAR-10


@dataclass(frozen=True)
class Baseline:
    selector: Callable[..., Selector]
    rule: str
    setting: str | None = None  # what the share in NAME:SHARE means
    scored: float = 0  # about how many candidates it scores for each example trained
    dev_share: float = 0  # of the training data, held out for it to read


BASELINES = {
    "uniform": Baseline(Uniform, "Shuffled passes over all the data."),
    "sequential": Baseline(Sequential, "The rows in the source's order, over and over."),
    "with-replacement": Baseline(WithReplacement, "Each example drawn at random from all of them."),
    "randdrop": Baseline(RandDrop, "Drops examples at random.", "the drop rate (0.5)"),
    "self-paced": Baseline(
        SelfPaced,
        "Drops the K highest losses of each M candidates, K falling from M − 1 to 0.",
        "the share of the run that K falls over (1)",
        scored=2,
    ),
    "hardest": Baseline(
        Hardest, "Keeps the highest-loss share of the candidates.", "the share kept (0.5)", scored=2
    ),
    "infobatch": Baseline(
        InfoBatch,
        "Drops some of the examples whose last loss is below the mean, and weights up the survivors.",
        "the drop rate (0.5)",
    ),
    "selective-backprop": Baseline(
        SelectiveBackprop, "Keeps a candidate with probability (its loss's recent percentile)³.", scored=3
    ),
    "rho-loss": Baseline(
        RhoLoss,
        "Keeps the candidates whose loss is furthest above a small held-out model's.",
        "the share kept (0.1)",
        scored=10,
    ),
    "online-order": Baseline(
        OnlineOrder,
        "Lee's recurrent sampler, which learns during the run from the loss on held-out training data.",
        scored=6,
        dev_share=ONLINE_DEV_SHARE,
    ),
    "online-order-featureless": Baseline(
        partial(OnlineOrder, with_features=False),
        "As online-order, with every feature set to one.",
        scored=6,
        dev_share=ONLINE_DEV_SHARE,
    ),
}


@dataclass(frozen=True)
class Method:
    """A learned policy, or a baseline with its settings."""

    name: str
    policy: Policy | None = None
    baseline: str = "uniform"
    settings: tuple[float, ...] = ()
    source: Path | None = None  # the file that it was read from
    screen: Screen | None = None  # it chooses among the examples that this keeps

    def after(self, screen: Screen) -> "Method":
        return replace(self, name=f"screened {self.name}", screen=screen)

    @property
    def learned(self) -> Policy | None:
        """The policy, unless it keeps everything: that one runs as plain training, at no cost."""
        return None if self.policy is None or self.policy.keeps_everything else self.policy

    @property
    def without_logits(self) -> "Method":
        """A policy that reads leads would take bare losses for wrong labels, so a shipped one stands in."""
        if not self.learned or "lead_by_climate" not in self.learned.features:
            return self
        stand_in = load_policy(shipped()[FOR_LOSSES])
        return Method(FOR_LOSSES, stand_in.converted(self.learned.mode, self.learned.signal))

    def dev_size(self, size: int) -> int:
        """How many of `size` training examples it needs held out."""
        if self.learned and "dev_accuracy" in self.learned.features:
            return min(DEV_FOR_FEATURES, math.ceil(size / 10))
        return min(ONLINE_DEV, math.ceil(BASELINES[self.baseline].dev_share * size))

    @property
    def scored(self) -> float:
        if self.learned:
            return 3 if self.learned.signal == "fresh" else 0
        return BASELINES[self.baseline].scored

    def require_fit(self, classes: int) -> None:
        if self.policy:
            self.policy.require_fit(classes)

    def __call__(self, context: Context, watch: Watch | None = None) -> Selector:
        if self.learned:
            return (Filter if self.learned.mode == "filter" else Order)(context, self.learned, watch)
        return BASELINES[self.baseline].selector(context, *self.settings)

    def identity(self) -> Any:
        """Equal for methods that behave alike, whatever they are called."""
        own = self.learned.fingerprint() if self.learned else [self.baseline, *self.settings]
        return [own, files.digest([self.screen.source, self.screen.rows])] if self.screen else own


UNIFORM = Method("uniform")


def shipped() -> dict[str, Path]:
    return dict(sorted((file.stem, file) for file in PRETRAINED.glob("*.safetensors")))


def find_method(spec: str | Path | Policy) -> Method:
    """A baseline's NAME or NAME:SHARE, a policy file, or a shipped policy. A `Path` is always a file."""
    if isinstance(spec, Policy):
        return Method("policy", spec)
    name, _, setting = str(spec).lower().partition(":")
    if isinstance(spec, str) and name in BASELINES:
        return Method(spec.lower(), baseline=name, settings=(_share(name, setting),) if setting else ())
    path = Path(spec).expanduser()
    if isinstance(spec, str) and not path.is_file():
        path = shipped().get(spec.lower(), path)
    if not path.exists():
        raise NdfError(
            f"{spec} is neither a policy file nor a baseline ({', '.join(BASELINES)}) "
            f"nor a shipped policy ({', '.join(shipped())})"
        )
    return Method(path.name.removesuffix(".safetensors"), load_policy(path), source=path)


def _share(name: str, text: str) -> float:
    meaning = BASELINES[name].setting
    if meaning is None:
        raise NdfError(f"{name} takes no setting")
    try:
        if MIN_FLOOR <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise NdfError(f"in {name}:{text}, the setting must be a number from {MIN_FLOOR} to 1: {meaning}")
