"""A program with known shapes as machine code: inline in another emitter's function, or as a unit of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from jitflow.codegen.maths.loops import Elements, Faults, index_of, on_stack
from jitflow.codegen.maths.nests import Share, emit_nest, tile_extents
from jitflow.codegen.memory import I64, begin_entry, call_service, load_field
from jitflow.ir.costs import LEAST_WORK_TO_SHARE
from jitflow.ir.expressions import Read
from jitflow.ir.nests import Nest, Program, Write
from jitflow.native.pool import parallel_for
from jitflow.native.values import Value

_MOST_TASKS = 64
_MOST_PARTIAL_TASKS = 16
_MOST_PARTIAL_RESULTS = 256  # for each task, on the stack
_ENOUGH_TILES = 8


def emit_program(
    builder: ir.IRBuilder,
    program: Program,
    inputs: Sequence[ir.Value | None],
    outputs: Sequence[ir.Value],
    context: ir.Value | None = None,
) -> ir.Value | None:
    """Emit the program's loops. Returns an i1 that is set on a fault, or None if there can be none.

    Addresses are pointers or i64s; that of an input whose `shape` is None is not needed. An output may overlap an
    input only as `Program.overwritable_inputs` allows. Given a `Context`'s address, large nests use its threads.
    """
    sources = [
        Elements.at(builder, I64(0) if address is None else address, buffer.dtype)
        for address, buffer in zip(inputs, program.inputs, strict=True)
    ]
    targets = [Elements.at(builder, at, buffer.dtype) for at, buffer in zip(outputs, program.outputs, strict=True)]
    faults = Faults(builder)
    for nest in program.nests:
        # The partial sums of a mean of integers would not fit their dtype.
        averages_integers = any(write.divisor > 1 and targets[write.output].dtype.is_integer for write in nest.writes)
        if context is not None and nest.dims and nest.nanoseconds >= LEAST_WORK_TO_SHARE and not averages_integers:
            faults.note(_emit_in_tasks(builder, nest, sources, targets, context))
        else:
            faults.note(emit_nest(builder, nest, sources, targets))
    return faults.flag()


def program_unit(program: Program) -> ir.Module:
    """`entry(inputs, outputs, context)` takes two arrays of handles, and returns whether an element faulted."""
    builder = begin_entry(3)
    input_handles, output_handles, context = builder.function.args

    def data(handles: ir.Value, count: int) -> list[ir.Value]:
        table = Elements.at(builder, handles, np.int64)
        return [load_field(builder, Value, table.item(index).value, "data") for index in range(count)]

    inputs, outputs = data(input_handles, len(program.inputs)), data(output_handles, len(program.outputs))
    fault = emit_program(builder, program, inputs, outputs, context)
    builder.ret(I64(0) if fault is None else builder.zext(fault, I64))
    return builder.module


def _emit_in_tasks(
    builder: ir.IRBuilder, nest: Nest, inputs: list[Elements], outputs: list[Elements], context: ir.Value
) -> ir.Value | None:
    """The split depends on the nest alone, so a sum's rounding does not change with the number of threads."""
    extents = tile_extents(nest, inputs, outputs)
    tiles = [size // extent for size, extent in zip(nest.dims, extents, strict=True)]
    results = math.prod(size for axis, size in enumerate(nest.dims) if axis not in nest.reduced_axes)
    axis = _axis_to_share(nest, tiles, results)
    is_partial = axis in nest.reduced_axes
    most = min(2 * nest.nanoseconds // LEAST_WORK_TO_SHARE, _MOST_PARTIAL_TASKS if is_partial else _MOST_TASKS)
    length = -(-tiles[axis] // (most & -2)) * extents[axis]
    tasks = -(-nest.dims[axis] // length)
    reducing = [write for write in nest.writes if write.reducer and is_partial]
    targets = list(outputs)
    for write in reducing:
        room = on_stack(builder, ir.ArrayType(I64, tasks * results))
        targets[write.output] = Elements.at(builder, room, outputs[write.output].dtype)

    buffers = inputs + targets
    job = Elements.at(builder, on_stack(builder, ir.ArrayType(I64, 1 + len(buffers))), np.int64)
    for position, word in enumerate([I64(0), *(builder.ptrtoint(buffer.pointer, I64) for buffer in buffers)]):
        job.store(index_of(builder, word), position)

    task = ir.Function(builder.module, ir.FunctionType(I64, [I64] * 3), builder.module.get_unique_name("nest_task"))
    inside = ir.IRBuilder(task.append_basic_block())
    words, index = Elements.at(inside, task.args[0], np.int64), index_of(inside, task.args[1])
    found = [Elements.at(inside, words.item(1 + k).value, buffer.dtype) for k, buffer in enumerate(buffers)]
    sources, targets_inside = found[: len(inputs)], found[len(inputs) :]
    for write in reducing:
        targets_inside[write.output] = targets_inside[write.output].after(index * results)
    part = nest._replace(writes=tuple(w._replace(divisor=1) if w in reducing else w for w in nest.writes))
    fault = emit_nest(inside, part, sources, targets_inside, Share(axis, index * length, (index + 1) * length))
    if fault is not None:
        with inside.if_then(fault):
            words.store(index_of(inside, 1))
    inside.ret(I64(0))

    addresses = builder.ptrtoint(task, I64), builder.ptrtoint(job.pointer, I64)
    call_service(builder, parallel_for, context, *addresses, tasks, nest.nanoseconds)
    for write in reducing:
        combine = Write(0, 0, 0, (0, 1), write.reducer, write.divisor)
        gathering = Nest((tasks, results), (Read(0, 0, (results, 1)),), (combine,))
        emit_nest(builder, gathering, [targets[write.output]], [outputs[write.output]])
    return None if fault is None else (job.item() != 0).value


def _axis_to_share(nest: Nest, tiles: list[int], results: int) -> int:
    """The outermost axis with enough tiles to go round, or else the one with the most."""
    axes = [axis for axis in range(len(tiles)) if results <= _MOST_PARTIAL_RESULTS or axis not in nest.reduced_axes]
    return max(axes, key=lambda axis: min(tiles[axis], _ENOUGH_TILES))
