"""All that is particular to skorch and torch. Needs the `torch` extra."""

from importlib.util import find_spec

if find_spec("skorch") is None or find_spec("torchvision") is None:
    raise ImportError(
        "skal.nets needs skorch and torchvision: install skal with its `torch` extra."
    )

from skal.nets.resnet import ResNetClassifier

__all__ = ["ResNetClassifier"]
