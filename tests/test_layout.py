"""Imports point down, and the heavy or private ones stay where they belong."""

import ast
from pathlib import Path

import pytest

import skal

ROOT = Path(skal.__file__).parent
LAYERS = [
    "_sklearn",
    "_plotting",
    "data",
    "metrics",
    "nets",
    "encoders",
    "models",
    "objectives",
    "decision",
    "strategies",
    "reducr",
    "active",
    "campaign",
    "evaluation",
]
#: Imported only once the user has handed over a net.
NET_ADAPTERS = {Path("models/net.py"), Path("models/resnet.py")}
FILES = sorted(path.relative_to(ROOT) for path in ROOT.glob("*/**/*.py"))


def imports(path):
    for node in ast.walk(ast.parse((ROOT / path).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("path", FILES, ids=str)
def test_imports(path):
    package = path.parts[0]
    for top, *rest in imports(path):
        if top == "skal" and rest[0] != package:
            assert LAYERS.index(rest[0]) < LAYERS.index(package)
            assert not rest[-1].startswith("_")
        elif top in ("torch", "torchvision", "skorch"):
            assert package in ("nets", "encoders") or path in NET_ADAPTERS
        elif top == "sklearn":
            assert not any(name.startswith("_") for name in rest)
