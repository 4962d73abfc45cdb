"""Raw inputs to compact tensors. An encoder is fitted on training inputs and saved with a run."""

from dataclasses import asdict
from typing import Any

from ndf.data.encoding.images import ImageEncoder
from ndf.data.encoding.table import TableEncoder
from ndf.data.encoding.text import TextEncoder
from ndf.data.reading.rows import Layout

Encoder = ImageEncoder | TextEncoder | TableEncoder
ENCODERS: dict[str, Any] = {"image": ImageEncoder, "text": TextEncoder, "table": TableEncoder}


def encoder_to_json(encoder: Encoder) -> dict[str, Any]:
    return {"kind": encoder.kind, **asdict(encoder)}


def encoder_from_json(saved: dict[str, Any]) -> Encoder:
    fields = {key: value for key, value in saved.items() if key not in ("kind", "layout")}
    return ENCODERS[saved["kind"]](**fields, layout=saved.get("layout") and Layout(**saved["layout"]))
