"""Look-up of op definitions by name. Every module in this package is imported on the first look-up."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

import jitflow.ops
from jitflow.ops.definition import DEFINED, OpDef


@cache
def all_ops() -> dict[str, OpDef]:
    for module in pkgutil.walk_packages(jitflow.ops.__path__, "jitflow.ops."):
        importlib.import_module(module.name)
    return DEFINED


def find_op(name: str) -> OpDef | None:
    return all_ops().get(name)
