"""The choice of a native kernel for a node. Every module in this package is imported on the first choice."""

from __future__ import annotations

import importlib
import pkgutil
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

import jitflow.kernels
from jitflow import dtypes
from jitflow.graph.node import Node
from jitflow.kernels.handles import declining_handles
from jitflow.native.unit import Unit
from jitflow.ops.environment import Environment
from jitflow.ops.flow.loop_program import PURE_LOOP


@dataclass(frozen=True)
class SessionWord:
    """A param that differs between sessions, such as the address of a node's random stream."""

    find: Callable[[Environment], int]


@dataclass(frozen=True)
class Choice:
    """A kernel, and the words that it finds at `Call.params`: ints, floats as 64 bits, and units as their addresses."""

    unit: Unit
    params: tuple[int | float | Unit | SessionWord, ...] = ()

    @property
    def units(self) -> list[Unit]:
        return [self.unit, *(param for param in self.params if isinstance(param, Unit))]

    def wrapped_in(self, wrapper: Unit) -> Choice:
        """The wrapper reaches this kernel through `call_wrapped`."""
        return Choice(wrapper, (self.unit, *self.params))

    def pack_params(self, addresses: Mapping[Unit, int], env: Environment) -> bytes:
        resolved = [
            addresses[param]
            if isinstance(param, Unit)
            else param.find(env)
            if isinstance(param, SessionWord)
            else param
            for param in self.params
        ]
        return struct.pack("".join("d" if isinstance(word, float) else "q" for word in resolved), *resolved)


Chooser = Callable[[Node], Choice | None]
_CHOOSERS: dict[str, Chooser] = {}


def serves(ops: str) -> Callable[[Chooser], Chooser]:
    """Register the chooser for some ops, separated by spaces. It returns None to leave a node to NumPy.

    `OP:DTYPE` takes over the op's nodes whose attr `T` is that dtype.
    It runs in the application for each node of each plan, so it must be quick and must not load LLVM.
    """

    def register(chooser: Chooser) -> Chooser:
        _CHOOSERS.update(dict.fromkeys(ops.split(), chooser))
        return chooser

    return register


@cache
def all_choosers() -> dict[str, Chooser]:
    for module in pkgutil.walk_packages(jitflow.kernels.__path__, "jitflow.kernels."):
        importlib.import_module(module.name)
    return _CHOOSERS


def choose(node: Node) -> Choice | None:
    choosers = all_choosers()
    chooser = choosers.get(f"{node.op}:{node.attrs.get('T')}") or choosers.get(node.op)
    choice = chooser(node) if chooser else None
    # Stateful kernels check the dtypes of their inputs themselves, and a loop only passes strings on.
    if choice and dtypes.string in node.input_types and not node.is_stateful and node.op != PURE_LOOP:
        return choice.wrapped_in(Unit(declining_handles))
    return choice
