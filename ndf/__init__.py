"""Learn which data a model should train on.

The public names load on first use, so that `ndf --help` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ndf.errors import Diverged, NdfError

if TYPE_CHECKING:
    from ndf.comparison.compare import compare
    from ndf.data.dev import sample
    from ndf.data.loading import load_data
    from ndf.labels.screen import screen
    from ndf.loader.cleaning import clean
    from ndf.loader.select import select
    from ndf.search.stage_one import train_policy
    from ndf.selectors.methods import load_policy
    from ndf.training.export import export
    from ndf.training.predict import Classifier, predict
    from ndf.training.stage_two import apply_policy

__version__ = "0.1.0"
__all__ = [
    "Classifier",
    "Diverged",
    "NdfError",
    "apply_policy",
    "clean",
    "compare",
    "export",
    "load_data",
    "load_policy",
    "predict",
    "sample",
    "screen",
    "select",
    "train_policy",
]

_HOMES = {
    "Classifier": "ndf.training.predict",
    "apply_policy": "ndf.training.stage_two",
    "clean": "ndf.loader.cleaning",
    "compare": "ndf.comparison.compare",
    "export": "ndf.training.export",
    "load_data": "ndf.data.loading",
    "load_policy": "ndf.selectors.methods",
    "predict": "ndf.training.predict",
    "sample": "ndf.data.dev",
    "screen": "ndf.labels.screen",
    "select": "ndf.loader.select",
    "train_policy": "ndf.search.stage_one",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ndf' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
