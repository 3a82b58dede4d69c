"""Pretrained networks as transformers that need no fit. Needs the `encoders` extra."""

from importlib.util import find_spec

if not all(map(find_spec, ["sentence_transformers", "skorch", "timm"])):
    raise ImportError(
        "skal.encoders needs sentence-transformers, timm and skorch: install skal with its "
        "`encoders` extra."
    )

from skal.encoders.image import ImageEncoder
from skal.encoders.text import TextEncoder

__all__ = ["ImageEncoder", "TextEncoder"]
