"""From what a user types after --policy to something that makes selectors."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ndf.errors import NdfError
from ndf.selection.baselines.hardest import Hardest
from ndf.selection.baselines.infobatch import InfoBatch
from ndf.selection.baselines.plain import Sequential, Uniform, WithReplacement
from ndf.selection.baselines.randdrop import RandDrop
from ndf.selection.baselines.rho_loss import RhoLoss
from ndf.selection.baselines.selective_backprop import SelectiveBackprop
from ndf.selection.baselines.self_paced import SelfPaced
from ndf.selection.filter import Filter
from ndf.selection.policy import MIN_FLOOR, Policy
from ndf.selection.policy_file import load_policy
from ndf.selection.selector import Context, Selector


@dataclass(frozen=True)
class Baseline:
    selector: type[Selector]
    rule: str
    setting: str | None = None  # what the share in NAME:SHARE means
    scored: float = 0  # about how many candidates it scores for each example trained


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
}


@dataclass(frozen=True)
class Method:
    """A learned policy, or a baseline with its settings."""

    name: str
    policy: Policy | None = None
    baseline: str = "uniform"
    settings: tuple[float, ...] = ()

    @property
    def filter(self) -> Policy | None:
        """The policy, unless it keeps everything: that one runs as plain training, at no cost."""
        return None if self.policy is None or self.policy.keeps_everything else self.policy

    @property
    def needs_dev(self) -> bool:
        return self.filter is not None and "dev_accuracy" in self.filter.features

    @property
    def scored(self) -> float:
        if self.filter:
            return 3 if self.filter.signal == "fresh" else 0
        return BASELINES[self.baseline].scored

    def require_fit(self, classes: int) -> None:
        if self.policy:
            self.policy.require_fit(classes)

    def __call__(self, context: Context) -> Selector:
        if self.filter:
            return Filter(context, self.filter)
        return BASELINES[self.baseline].selector(context, *self.settings)

    def identity(self) -> Any:
        """Equal for methods that behave alike, whatever they are called."""
        return self.filter.fingerprint() if self.filter else [self.baseline, *self.settings]


UNIFORM = Method("uniform")


def find_method(spec: str | Path | Policy) -> Method:
    """A baseline's NAME or NAME:SHARE, or else a policy file. A `Path` is always a file."""
    if isinstance(spec, Policy):
        return Method("policy", spec)
    name, _, setting = str(spec).lower().partition(":")
    if isinstance(spec, str) and name in BASELINES:
        return Method(spec.lower(), baseline=name, settings=(_share(name, setting),) if setting else ())
    path = Path(spec).expanduser()
    if not path.exists():
        raise NdfError(f"{spec} is neither a policy file nor a baseline ({', '.join(BASELINES)})")
    return Method(path.name.removesuffix(".safetensors"), load_policy(path))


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
