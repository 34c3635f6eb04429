"""If, Loop and Scan. An attribute that holds a graph reaches a mapping as a function from inputs to outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitflow import dtypes
from jitflow.errors import UnimplementedError
from jitflow.formats.onnx.emitter import Emitter
from jitflow.formats.onnx.structures import Structure
from jitflow.ops.onnx.table import mapping
from jitflow.ops.onnx.tensors import gather, move_axis, scalar, size_of
from jitflow.ops.onnx.values import Value, cast, constant, op

Body = Callable[..., list[Structure]]
Results = tuple[list[Structure], list[Value]]


@mapping("If", keeps_halves=True)
def branch(condition: Value, *, emitter: Emitter, then_branch: Body, else_branch: Body) -> list[Structure]:
    return emitter.cond(condition, then_branch, else_branch)


@mapping("Loop", keeps_halves=True)
def loop(
    limit: Value | None = None, condition: Value | None = None, *initial: Structure, emitter: Emitter, body: Body
) -> list[Structure]:
    """Convert a Loop. As in ONNX Runtime, the body's condition counts even if the node has none to start with."""
    most = None if limit is None else scalar(limit)

    def test(index: Value, state: list[Structure]) -> Value:
        goes_on: Value = state[0]
        if most is None:
            return goes_on
        return index < most if goes_on.known else (index < most) & goes_on

    def step(index: Value, state: list[Structure]) -> Results:
        goes_on, *results = body(index, *state)
        return [scalar(goes_on), *results[: len(initial)]], results[len(initial) :]

    state, stacks = emitter.loop(test, [constant(True) if condition is None else scalar(condition), *initial], step)
    return [*state[1:], *stacks]


def _scanned(
    emitter: Emitter, body: Body, initial: Sequence[Value], inputs: Sequence[Value], reverses: Sequence[int]
) -> Results:
    rows = [op("ReverseV2", x, [0]) if flips else x for x, flips in zip(inputs, reverses, strict=True)]

    def step(index: Value, state: list[Structure]) -> Results:
        results = body(*state, *(gather(x, index) for x in rows))
        return results[: len(initial)], results[len(initial) :]

    return emitter.repeat(size_of(rows[0], 0), list(initial), step)


@mapping("Scan", keeps_halves=True)
def scan(
    *inputs: Value,
    emitter: Emitter,
    opset: int,
    body: Body,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    zeros = [0] * num_scan_inputs
    if opset < 9:
        return _scan_batch(emitter, body, inputs, num_scan_inputs, directions or zeros)
    initial, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    rows = [move_axis(x, axis, 0) for x, axis in zip(scanned, scan_input_axes or zeros, strict=True)]
    state, stacks = _scanned(emitter, body, initial, rows, scan_input_directions or zeros)
    zeros = [0] * len(stacks)
    placed = zip(stacks, scan_output_directions or zeros, scan_output_axes or zeros, strict=True)
    return [*state, *(move_axis(op("ReverseV2", y, [0]) if flips else y, 0, axis) for y, flips, axis in placed)]


def _scan_batch(
    emitter: Emitter, body: Body, inputs: Sequence[Value], count: int, reverses: Sequence[int]
) -> list[Value]:
    """Convert opset 8's Scan, which has a batch axis before everything."""
    lengths, *batches = inputs
    if lengths is not None:
        raise UnimplementedError("sequence_lens")

    def step(index: Value, _: list[Structure]) -> Results:
        row = [gather(x, index) for x in batches]
        state, stacks = _scanned(emitter, body, row[:-count], row[-count:], reverses)
        return [], [*state, *stacks]

    return emitter.repeat(cast(size_of(batches[0], 0), dtypes.int32), [], step)[1]
