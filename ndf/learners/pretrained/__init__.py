"""`--learner hf:ID` and `--learner timm:NAME`, which fine-tune a model that another library loads."""

from importlib import import_module
from importlib.util import find_spec

from ndf.data.encoding.encoders import Encoder
from ndf.errors import NdfError
from ndf.learners.learner import Learner
from ndf.learners.pretrained.fine_tuning import FineTuned, Request

__all__ = ["FineTuned", "Request", "is_pretrained", "pretrained_learner"]
LIBRARIES = {"hf": "transformers", "timm": "timm"}  # Each has a module here, and an optional extra.


def is_pretrained(name: str) -> bool:
    prefix, colon, _ = name.partition(":")
    return bool(colon) and prefix in LIBRARIES


def pretrained_learner(request: Request, encoder: Encoder) -> Learner:
    library = LIBRARIES[request.name.partition(":")[0]]
    if not find_spec(library):
        raise NdfError(f"--learner {request.name} needs the optional extra: pip install {library}")
    if encoder.kind == "table" or (library, encoder.kind) == ("timm", "text"):
        raise NdfError(f"--learner {request.name} cannot read {encoder.kind}s")
    return import_module(f"{__name__}.from_{library}").learner(request, encoder)
