"""The three kinds of encoder, and the JSON form in which a run folder keeps them."""

from dataclasses import asdict
from typing import Any

from ndf.data.encoding.images import ImageEncoder
from ndf.data.encoding.table import TableEncoder
from ndf.data.encoding.text import TextEncoder, Tokeniser
from ndf.data.reading.rows import Layout

Encoder = ImageEncoder | TextEncoder | TableEncoder
ENCODERS: dict[str, Any] = {"image": ImageEncoder, "text": TextEncoder, "table": TableEncoder}
VERSION = 2


def encoder_to_json(encoder: Encoder) -> dict[str, Any]:
    return {"kind": encoder.kind, "version": VERSION, **asdict(encoder)}


def encoder_from_json(saved: dict[str, Any]) -> Encoder:
    fields = dict(saved)
    kind = fields.pop("kind")
    if fields.pop("version", 1) == 1:
        alone = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]" if fields.pop("unspaced", False) else " "
        version_1_behaviour: dict[str, dict[str, Any]] = {
            "image": {"ranges": None},
            "text": {"tokeniser": {"normalise": False, "alone": alone}},
            "table": {"reads_booleans": False, "refuses_unseen": False},
        }
        fields |= version_1_behaviour[kind]
    if kind == "text":
        fields["tokeniser"] = Tokeniser(**fields["tokeniser"])
    if fields.get("layout"):
        fields["layout"] = Layout(**fields["layout"])
    return ENCODERS[kind](**fields)
