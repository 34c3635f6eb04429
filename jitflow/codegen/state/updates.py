"""The loop that applies an update rule to variables in place."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir

from jitflow.codegen.maths.loops import Elements, across, index_of, register_lanes
from jitflow.codegen.memory import I64, begin_entry
from jitflow.ops.state.update_rules import Rule


def update_loop(rule: Rule, element: Any, options: dict[str, bool]) -> ir.Module:
    """Build `entry(addresses, first, count)`, which updates a run of elements, given each input's address."""
    builder = begin_entry(3)
    addresses, first, count = builder.function.args
    table = Elements.at(builder, addresses, np.int64)
    inputs = [Elements.at(builder, table.item(place).value, element) for place in range(len(rule.inputs))]
    scalars = {place: x.item() for place, x in enumerate(inputs) if place >= rule.variables and place != rule.gradient}
    for vectors, offset in across(builder, index_of(builder, count), register_lanes(element), 1):
        index = offset + index_of(builder, first)
        operands = [
            vectors.splat(scalars[place].value, element) if place in scalars else x.load(vectors, index)
            for place, x in enumerate(inputs)
        ]
        for variable, new in zip(inputs, rule.update(*operands, **options), strict=False):
            variable.store(new, index)
    builder.ret(I64(0))
    return builder.module
