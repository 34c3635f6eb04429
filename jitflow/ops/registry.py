"""Look-up of op definitions by name. `index.txt` says where each is, so that only the families in use are imported."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache
from pathlib import Path

import jitflow.ops
from jitflow.ops.definition import DEFINED, OpDef


@cache
def all_ops() -> dict[str, OpDef]:
    for module in pkgutil.walk_packages(jitflow.ops.__path__, "jitflow.ops."):
        if not module.name.startswith(("jitflow.ops.gradients.", "jitflow.ops.batching.")):
            importlib.import_module(module.name)
    return DEFINED


def find_op(name: str) -> OpDef | None:
    if name not in DEFINED and name in _homes():
        importlib.import_module(f"jitflow.ops.{_homes()[name]}")
    return DEFINED.get(name)


def family_of(name: str) -> str | None:
    """Return the package of `jitflow.ops` that defines an op, if one does."""
    return _homes()[name].partition(".")[0] if name in _homes() else None


@cache
def _homes() -> dict[str, str]:
    lines = (line.split() for line in Path(__file__).with_name("index.txt").read_text().splitlines())
    return {name: module for module, *names in lines for name in names}
