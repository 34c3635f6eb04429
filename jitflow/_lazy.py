"""Imports each public name on first use, from the home that `jitflow/__init__.py` declares for it."""

from __future__ import annotations

import ast
import importlib
import sys
from pathlib import Path

from jitflow.build import hints


def _declared_homes() -> dict[str, tuple[str, str]]:
    source = ast.parse(Path(__file__).with_name("__init__.py").read_bytes())
    declarations = next(statement.body for statement in source.body if isinstance(statement, ast.If))
    imports = [statement for statement in declarations if isinstance(statement, ast.ImportFrom)]
    return {alias.asname or alias.name: (each.module or "", alias.name) for each in imports for alias in each.names}


_HOMES = _declared_homes()


def load(name: str) -> object:
    package = sys.modules["jitflow"]
    if name not in package.__all__:
        raise hints.missing_attribute("module 'jitflow'", name, hints.MODULE_HINTS)
    home, own_name = _HOMES[name]
    if home == "jitflow":
        return importlib.import_module(f"jitflow.{name}")
    return vars(package).setdefault(name, getattr(importlib.import_module(home), own_name))
