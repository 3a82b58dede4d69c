"""Imports point down, and the heavy or private ones stay where they belong."""

import ast
from pathlib import Path

import pytest

import skal

ROOT = Path(skal.__file__).parent
LAYERS = [
    {"_sklearn"},
    {"models", "metrics"},
    {"strategies", "balance", "nets"},
    {"active", "reducr"},
    {"evaluation"},
]
LEVEL = {package: level for level, packages in enumerate(LAYERS) for package in packages}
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
        if top == "skal" and rest[0] == "nets" and package != "nets":
            assert path == Path("models/model.py")  # the one place that hands a net over
        elif top == "skal" and rest[0] != package:
            assert LEVEL[rest[0]] < LEVEL[package]
        elif top in ("torch", "torchvision", "skorch"):
            assert package == "nets"
        elif top == "sklearn":
            assert not any(name.startswith("_") for name in rest)
