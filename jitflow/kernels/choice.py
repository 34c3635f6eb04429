"""Kernel selection: a selector gives the native kernel for a node. Selectors are imported as their ops are met."""

from __future__ import annotations

import importlib
import pkgutil
import struct
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

import jitflow.kernels
from jitflow import dtypes
from jitflow.graph.node import Node
from jitflow.kernels.handles import WrapperParams, declining_handles
from jitflow.kernels.params import NO_FIELDS, Fields, SessionWord, fields
from jitflow.native.unit import Unit
from jitflow.ops.definition import OpDef
from jitflow.ops.environment import Environment
from jitflow.ops.flow.loop_program import PURE_LOOP
from jitflow.ops.registry import all_ops, family_of, find_op
from jitflow.ops.user import UserOpDef

# For each family of ops, the module with most of its selectors. For any other op, all of this package is imported.
_USUAL_MODULES = {
    "arrays": "arrays.selection",
    "flow": "loops",
    "maths": "maths.selection",
    "matrices": "dense.selection",
    "neural": "dense.selection",
    "random": "random.selection",
    "state": "state.selection",
}
_DTYPES_WITH_OWN_SELECTORS = (dtypes.string, dtypes.variant)


class Choice(NamedTuple):
    """A kernel, and the struct that it finds at `Call.params`."""

    unit: Unit
    params: Fields = NO_FIELDS

    @property
    def units(self) -> list[Unit]:
        return [self.unit, *(param for param in self.params.words if isinstance(param, Unit))]

    def wrapped_in(self, wrapper: Unit) -> Choice:
        """Return the choice of a wrapper, which reaches this kernel through `call_wrapped`."""
        return Choice(wrapper, fields(WrapperParams, kernel=self.unit, params=self.params))

    def pack_params(self, addresses: Mapping[Unit, int], env: Environment) -> bytes:
        resolved = [
            addresses[param]
            if isinstance(param, Unit)
            else param.find(env)
            if isinstance(param, SessionWord)
            else param
            for param in self.params.words
        ]
        return struct.pack("".join("d" if isinstance(word, float) else "q" for word in resolved), *resolved)


class OpDefWithChoice(OpDef):
    """An op that is made for one node, and so has no selector."""

    choice: Choice | None = None


Selector = Callable[[Node], Choice | None]
_SELECTORS: dict[str, Selector] = {}
_SELECTORS_BY_TEST: list[tuple[Callable[[OpDef], bool], Selector]] = []


def register_kernel(ops: str) -> Callable[[Selector], Selector]:
    """Register the selector for some ops, separated by spaces. It returns None to leave a node to NumPy.

    `OP:DTYPE` takes over the op's nodes whose attr `T` is that dtype. Only for strings and variants may it
    stand in another module than the op's own selector.
    It runs in the application for each node of each plan, so it must be quick and must not load LLVM.
    """

    def register(selector: Selector) -> Selector:
        _SELECTORS.update(dict.fromkeys(ops.split(), selector))
        return selector

    return register


def register_kernel_where(test: Callable[[OpDef], bool]) -> Callable[[Selector], Selector]:
    """Register the selector for each op whose definition passes `test`, without importing every op to find them."""

    def register(selector: Selector) -> Selector:
        _SELECTORS_BY_TEST.append((test, selector))
        return selector

    return register


def _register_by_test(definition: OpDef) -> None:
    for test, selector in _SELECTORS_BY_TEST:
        if test(definition):
            _SELECTORS.setdefault(definition.name, selector)


@cache
def all_selectors() -> dict[str, Selector]:
    for module in pkgutil.walk_packages(jitflow.kernels.__path__, "jitflow.kernels."):
        importlib.import_module(module.name)
    for definition in list(all_ops().values()):
        _register_by_test(definition)
    return _SELECTORS


def _selectors_for(node: Node) -> dict[str, Selector]:
    if node.op not in _SELECTORS and (module := _USUAL_MODULES.get(family_of(node.op) or "")):
        importlib.import_module(f"jitflow.kernels.{module}")
        if definition := find_op(node.op):
            _register_by_test(definition)
    is_complete = node.op in _SELECTORS and node.attrs.get("T") not in _DTYPES_WITH_OWN_SELECTORS
    is_users = isinstance(node._definition, UserOpDef) and not family_of(node.op)
    return _SELECTORS if is_complete or is_users else all_selectors()


def select_kernel(node: Node) -> Choice | None:
    if isinstance(node._definition, OpDefWithChoice):
        return node._definition.choice
    selectors = _selectors_for(node)
    selector = selectors.get(f"{node.op}:{node.attrs.get('T')}") or selectors.get(node.op)
    choice = selector(node) if selector else None
    # Stateful kernels check the dtypes of their inputs themselves, and a loop only passes strings on.
    if choice and dtypes.string in node._input_types and not node._is_stateful and node.op != PURE_LOOP:
        return choice.wrapped_in(Unit(declining_handles))
    return choice
