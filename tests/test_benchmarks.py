"""Most benchmarks take hours and never run in CI, so a name that has moved would go unnoticed."""

import ast
import importlib
from pathlib import Path
from types import ModuleType

import pytest

from autoosd.agent.catalog_advisor import CatalogAdvisor

BENCHMARKS = sorted((Path(__file__).parents[1] / "benchmarks").glob("[a-z]*.py"))


@pytest.mark.parametrize("path", BENCHMARKS, ids=lambda path: path.stem)
def test_a_benchmark_uses_only_names_that_exist(path, monkeypatch):
    monkeypatch.setattr(CatalogAdvisor, "advise", CatalogAdvisor.advise)  # random_advice sets it
    names = vars(importlib.import_module(f"benchmarks.{path.stem}"))
    used = {
        (node.value.id, node.attr)
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)
    }
    of_modules = [(owner, name) for owner, name in used if type(names.get(owner)) is ModuleType]
    missing = [f"{owner}.{name}" for owner, name in of_modules if not hasattr(names[owner], name)]
    assert missing == []
