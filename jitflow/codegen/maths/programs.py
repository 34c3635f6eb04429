"""A program as machine code: inline in another emitter's function, or as a unit of its own that uses threads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from jitflow.codegen.maths.lanes import where
from jitflow.codegen.maths.loops import Elements, Faults, Index, index_of, on_stack
from jitflow.codegen.maths.nests import Arguments, emit_nest, tile_extents
from jitflow.codegen.memory import I64, begin_entry, call_service, load_field
from jitflow.ir.costs import COSTS_PER_NANOSECOND, LEAST_WORK_TO_SHARE
from jitflow.ir.expressions import Read, Reduce
from jitflow.ir.nests import Nest, Program, Write
from jitflow.native.pool import parallel_for
from jitflow.native.values import Value
from jitflow.ops.symbolic import bounds, symbol

_MOST_TASKS = 64
_MOST_PARTIAL_TASKS = 16
_MOST_PARTIAL_RESULTS = 256  # for each task, on the stack
_ENOUGH_TILES = 8


def emit_program(
    builder: ir.IRBuilder,
    program: Program,
    inputs: Sequence[ir.Value | None],
    outputs: Sequence[ir.Value],
    sizes: Sequence[Index] = (),
    context: ir.Value | None = None,
) -> ir.Value | None:
    """Emit the program's loops. Return an i1 that is set on a fault, or None if there can be none.

    Addresses are pointers or i64s; that of an input whose `shape` is None is not needed. An output may overlap an
    input only as `overwritable_inputs` allows. Given a `Context`'s address, large nests use its threads.
    """
    sources = [
        Elements.at(builder, I64(0) if address is None else address, buffer.dtype)
        for address, buffer in zip(inputs, program.inputs, strict=True)
    ]
    targets = [Elements.at(builder, at, buffer.dtype) for at, buffer in zip(outputs, program.outputs, strict=True)]
    arguments = Arguments(sources, targets, dict(zip(map(str, program.symbols), sizes, strict=True)))
    faults = Faults(builder)
    for nest in program.nests:
        is_large = context is not None and bounds(nest.cost)[1] >= LEAST_WORK_TO_SHARE * COSTS_PER_NANOSECOND
        axes = _axes_to_share(nest, tile_extents(nest, arguments)) if is_large else []
        faults.note(
            _emit_in_tasks(builder, nest, arguments, axes, context) if axes else emit_nest(builder, nest, arguments)
        )
    return faults.flag()


def program_unit(program: Program) -> ir.Module:
    """Build `entry(inputs, outputs, sizes, context)`, which returns whether an element faulted.

    It takes two arrays of handles, and one of the symbols' values.
    """
    builder = begin_entry(4)
    *tables, context = builder.function.args
    inputs, outputs, sizes = (
        [Elements.at(builder, table, np.int64).item(index) for index in range(len(items))]
        for table, items in zip(tables, (program.inputs, program.outputs, program.symbols), strict=True)
    )
    inputs, outputs = ([load_field(builder, Value, x.value, "data") for x in each] for each in (inputs, outputs))
    fault = emit_program(builder, program, inputs, outputs, sizes, context)
    builder.ret(I64(0) if fault is None else builder.zext(fault, I64))
    return builder.module


def _row_count(nest: Nest) -> Any:
    return math.prod(size for axis, size in enumerate(nest.dims) if axis not in nest.reduced)


def _has_partial_results(nest: Nest) -> bool:
    """Return whether tasks can each reduce a part of every row, which needs no step to read a reduction."""
    for write in nest.writes:
        steps = [nest.steps[number] for number in nest.needed_for([write.step])]
        if not isinstance(last := steps[-1], Reduce):
            if not nest.varies_in_row(write) or any(isinstance(step, Reduce) for step in steps):
                return False
        elif nest.varies_in_row(write) or (last.divisor != 1 and last.dtype.is_integer):  # its sums would overflow
            return False
    operands = nest.needed_for(step.operand for step in nest.steps if isinstance(step, Reduce))
    has_one_pass = not any(isinstance(nest.steps[number], Reduce) for number in operands)
    return has_one_pass and bounds(_row_count(nest))[1] <= _MOST_PARTIAL_RESULTS


def _axes_to_share(nest: Nest, extents: list[int]) -> list[int]:
    """Return the outermost axis with enough tiles to go round, or else the one with the most.

    Where that depends on the symbols, return all that are to be chosen from.
    """
    kept = [axis for axis in range(len(extents)) if axis not in nest.reduced]
    axes = range(len(extents)) if nest.reduced and _has_partial_results(nest) else kept
    best = max(axes, key=lambda axis: min(bounds(nest.dims[axis])[1] // extents[axis], _ENOUGH_TILES), default=None)
    return kept if best is None or (best in kept and not isinstance(nest.dims[best], int)) else [best]


def _emit_in_tasks(
    builder: ir.IRBuilder, nest: Nest, arguments: Arguments, axes: list[int], context: ir.Value
) -> ir.Value | None:
    """Emit a loop nest as parallel tasks.

    The split depends on the sizes alone, so a sum's rounding does not change with the number of threads.
    """
    work = index_of(builder, arguments.value_of(nest.cost)) // COSTS_PER_NANOSECOND
    is_partial, rows = axes[0] in nest.reduced, _row_count(nest)
    most = np.minimum(2 * work // LEAST_WORK_TO_SHARE, _MOST_PARTIAL_TASKS if is_partial else _MOST_TASKS)
    chosen, length, tasks = _split(builder, nest, arguments, axes, np.maximum(most & -2, 1))
    partials = {w.output: step for w in nest.writes if is_partial and isinstance(step := nest.steps[w.step], Reduce)}
    targets = list(arguments.outputs)
    for output, step in partials.items():
        targets[output] = Elements.at(
            builder, on_stack(builder, ir.ArrayType(I64, _MOST_PARTIAL_TASKS * rows)), step.dtype
        )

    # The job is a fault flag, and then all that a task needs.
    buffers = [*arguments.inputs, *targets]
    given = [chosen, length, *(builder.ptrtoint(each.pointer, I64) for each in buffers), *arguments.sizes.values()]
    job = Elements.at(builder, on_stack(builder, ir.ArrayType(I64, 1 + len(given))), np.int64)
    for position, word in enumerate([0, *given]):
        job.store(index_of(builder, word), position)

    task = ir.Function(builder.module, ir.FunctionType(I64, [I64] * 3), builder.module.get_unique_name("nest_task"))
    inside = ir.IRBuilder(task.append_basic_block())
    words, index = Elements.at(inside, task.args[0], np.int64), index_of(inside, task.args[1])
    chosen, length, *taken = (words.item(1 + position) for position in range(len(given)))
    found = [Elements.at(inside, word.value, buffer.dtype) for word, buffer in zip(taken, buffers, strict=False)]
    outputs = [x.after(index * rows) if k in partials else x for k, x in enumerate(found[len(arguments.inputs) :])]
    own = Arguments(found[: -len(outputs)], outputs, dict(zip(arguments.sizes, taken[len(found) :], strict=True)))
    shares = {}
    for axis in axes:
        start, size = where(chosen == axis, index * length, 0), own.value_of(nest.dims[axis])
        shares[axis] = start, where(chosen == axis, np.minimum(start + length, size), size)
    steps = tuple(step._replace(divisor=1) if partials and isinstance(step, Reduce) else step for step in nest.steps)
    fault = emit_nest(inside, nest._replace(steps=steps), own, shares)
    if fault is not None:
        with inside.if_then(fault):
            words.store(index_of(inside, 1))
    inside.ret(I64(0))

    addresses = builder.ptrtoint(task, I64), builder.ptrtoint(job.pointer, I64)
    call_service(builder, parallel_for, context, *addresses, tasks.value, work.value)
    for output, step in partials.items():
        steps = Read(0, 0, (rows, 1)), step._replace(operand=0)
        gathering = Nest((symbol("tasks", most=_MOST_PARTIAL_TASKS), rows), steps, (Write(1, 0, 0, (0, 1)),), (0,))
        sizes = {**arguments.sizes, "tasks": tasks}
        emit_nest(builder, gathering, Arguments([targets[output]], [arguments.outputs[output]], sizes))
    return None if fault is None else (job.item() != 0).value


def _split(builder: ir.IRBuilder, nest: Nest, arguments: Arguments, axes: list[int], most: Index) -> list[Index]:
    """Return the axis that at most `most` tasks share, the length of a task's part, and the number of tasks."""
    extents, best = tile_extents(nest, arguments), list[Index]()
    for axis in axes:
        size = index_of(builder, arguments.value_of(nest.dims[axis]))
        option = [
            index_of(builder, x) for x in (axis, size, extents[axis], (size + extents[axis] - 1) // extents[axis])
        ]
        if best:
            is_better = (best[-1] < _ENOUGH_TILES) & (option[-1] > best[-1])
            option = [where(is_better, new, old) for new, old in zip(option, best, strict=True)]
        best = option
    axis, size, extent, tiles = best
    length = np.maximum((tiles + most - 1) // most, 1) * extent
    return [axis, length, (size + length - 1) // length]
