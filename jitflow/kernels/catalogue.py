"""The units that Numba compiles for kernels. They are the same for every graph, so a wheel holds them ready-made."""

from __future__ import annotations

import ast
import contextlib
import inspect
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Port
from jitflow.kernels.choice import all_selectors, select_kernel
from jitflow.kernels.maths.memoising import BFLOAT16_TAG, FLOAT16_TAG, memoising
from jitflow.native.language import ROUTINES
from jitflow.native.unit import Unit
from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.definition import OpDef
from jitflow.ops.registry import find_op

_DTYPES = (dtypes.float32, dtypes.int32, dtypes.int64, dtypes.float64, dtypes.bool_, dtypes.uint8, dtypes.string)
_MOST_PROBES_OF_AN_OP = 400
_OPEN = ShapeAttr(None)
# For an attr that has no default: by its name, or else by its kind.
_STAND_INS: dict[str, Any] = {
    "padding": "VALID",
    "bool": False,
    "int": 2,
    "float": 1.0,
    "str": "",
    "ShapeAttr": _OPEN,
    "tuple[int, ...]": (1, 1, 1, 1),
    "tuple[DType, ...]": (dtypes.float32,),
}


def kernel_units() -> list[Unit]:
    """Return each kernel that is a plain routine, and each that a factory makes for the usual dtypes."""
    ops = sorted({name.partition(":")[0] for name in all_selectors()})
    modules = [module for name, module in sorted(sys.modules.items()) if name.startswith("jitflow.kernels.")]
    plain = [unit for module in modules for unit in _named_in(module)]
    selected = [unit for definition in filter(None, map(find_op, ops)) for unit in _selected_for(definition)]
    # These wrap generated code, which no probe's dtypes select.
    wrappers = [Unit(memoising, tag) for tag in (FLOAT16_TAG, BFLOAT16_TAG)]
    return [unit for unit in dict.fromkeys(plain + selected + wrappers) if not unit.is_generated]


def _named_in(module: ModuleType) -> Iterator[Unit]:
    """Yield the routine in each `Unit(routine)` of a module, since no probe reaches an op that only fusion makes."""
    for call in ast.walk(ast.parse(Path(inspect.getfile(module)).read_bytes())):
        if isinstance(call, ast.Call) and ast.unparse(call.func).lower().endswith("unit") and len(call.args) == 1:
            for name in ast.walk(call.args[0]):
                if inspect.isfunction(found := _value_of(name, module)) and found in ROUTINES:
                    yield Unit(found)


def _value_of(name: ast.AST, module: ModuleType) -> object:
    if isinstance(name, ast.Attribute):
        return getattr(_value_of(name.value, module), name.attr, None)
    return getattr(module, name.id, None) if isinstance(name, ast.Name) else None


def _selected_for(definition: OpDef) -> Iterator[Unit]:
    """Yield the units that an op's selector chooses for nodes of each combination of dtypes."""
    kinds = definition.attr_kinds
    attrs = {name: _STAND_INS.get(name, _STAND_INS.get(kind, ())) for name, kind in kinds.items()} | definition.defaults
    typed = [name for name, kind in kinds.items() if kind == "DType"]
    combinations = itertools.product(*(_allowed(definition, name) for name in typed))
    for types in itertools.islice(combinations, _MOST_PROBES_OF_AN_OP):
        with contextlib.suppress(Exception):  # the stand-ins need not suit the op
            yield from _units_of_node(definition, attrs | dict(zip(typed, types, strict=True)))


def _allowed(definition: OpDef, attr: str) -> list[DType]:
    limit = definition.signature.limits.get(attr)
    return [dtype for dtype in (*_DTYPES, dtypes.variant) if not (limit and limit.allowed) or dtype in limit.allowed]


def _units_of_node(definition: OpDef, attrs: dict[str, Any]) -> list[Unit]:
    graph, ports = DataflowGraph(), definition.ports(attrs)
    sources = [
        graph.add_node(
            "VariableV2" if slot in ports.ref_inputs else "Placeholder", [], {"dtype": dtype, "shape": _OPEN}
        )
        for slot, dtype in enumerate(ports.input_types)
    ]
    choice = select_kernel(graph.add_node(definition.name, [Port(source, 0) for source in sources], attrs))
    return choice.units if choice else []
