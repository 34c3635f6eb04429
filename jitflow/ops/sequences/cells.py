"""TensorFlow's block LSTM and GRU cells. Each gives its gates too, for its gradient op to read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import Size, exact, product, shaped, total, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.composite import Operand, Symbol, apply, composite
from jitflow.ops.definition import AttrGroup, op
from jitflow.ops.numerics import widened
from jitflow.ops.static import Static, compatible, shape_text, unify

_LSTM_ARGS = (
    "x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T -> i: T, cs: T, f: T, o: T, ci: T, co: T, h: T"
)
_LSTM_TYPES = "T: float16|float32"
_LSTM_OUTPUTS = 7


def _check_shape(name: str, x: Static, *sizes: Size) -> None:
    if not compatible(x.shape, sizes):
        raise InvalidArgumentError(f"{name} must have shape {shape_text(sizes)}, not {shape_text(x.shape)}")


def lstm_shapes(x: Static, *rest: Static) -> list[Shape]:
    state, hidden, weights, *peepholes, bias = rest
    batch, width = with_rank(x, 2, "a step of x")
    batch, units = exact(unify(unify((batch, None), state.shape), hidden.shape))
    _check_shape("w", weights, total(width, units), product(4, units))
    _check_shape("b", bias, product(4, units))
    for peephole in peepholes:
        _check_shape("each of wci, wcf and wco", peephole, units)
    return [(batch, units)] * _LSTM_OUTPUTS


class _LstmV2(AttrGroup):
    cell_clip: float = 0.0
    use_peephole: bool = False


class _Lstm(_LstmV2):
    cell_clip: float = 3.0
    forget_bias: float = 1.0


def _gates(
    sums: Sequence[Operand], state: Operand, peepholes: Sequence[Operand], order: str, cell: _LstmV2, forget_bias: float
) -> tuple[Operand, ...]:
    """Return the outputs of one step, given the sums of its four gates in `order`."""
    totals = dict(zip(order, sums, strict=True))

    def gate(total: Operand, state: Operand, peephole: Operand) -> Operand:
        return apply("Sigmoid", total + state * peephole if cell.use_peephole else total)

    admit, candidate = gate(totals["i"], state, peepholes[0]), apply("Tanh", totals["c"])
    forget = gate(totals["f"] + float(forget_bias), state, peepholes[1])
    state = admit * candidate + forget * state
    if (limit := float(cell.cell_clip)) > 0:
        state = apply("Minimum", apply("Maximum", state, -limit), limit)
    emit, squashed = gate(totals["o"], state, peepholes[2]), apply("Tanh", state)
    return admit, state, forget, emit, candidate, squashed, squashed * emit


def _has_state(x: Symbol, state: Symbol, *_: Symbol, **__: Any) -> bool:
    return all(state.shape)


@composite("LSTMBlockCell", _LSTM_ARGS, _LSTM_TYPES, check=lstm_shapes, when=_has_state, compute_bound=True)
def lstm_block_cell(x: Operand, *rest: Operand, cell: _Lstm) -> tuple[Operand, ...]:
    state, hidden, weights, *peepholes, bias = rest
    if isinstance(state, np.ndarray) and not state.size:
        raise InvalidArgumentError(f"cs_prev must not be empty, but has shape {shape_text(state.shape)}")
    sums = apply("Split", 1, apply("ConcatV2", x, hidden, 1) @ weights + bias, num_split=4)
    return _gates(sums, state, peepholes, "icfo", cell, cell.forget_bias)


def _lstm_steps(xs: Array, rest: Sequence[Array], count: int, order: str, cell: _LstmV2, forget_bias: float) -> Array:
    """Return all the outputs for `count` steps, and zeros for the steps after."""
    state, hidden, weights, *peepholes, bias = map(widened, rest)
    width = xs.shape[2]
    outputs = np.zeros((_LSTM_OUTPUTS, len(xs), *state.shape), np.float32)
    for step, from_input in enumerate(widened(xs[:count]) @ weights[:width]):
        sums = (from_input + hidden @ weights[width:] + bias).reshape(len(state), 4, state.shape[1]).swapaxes(0, 1)
        outputs[:, step] = _, state, *_, hidden = _gates(list(sums), state, peepholes, order, cell, forget_bias)
    return outputs


def _block_shapes(count: Static, xs: Static, *rest: Static) -> list[Shape]:
    with_rank(count, 0, "seq_len_max")
    steps, *step_shape = with_rank(xs, 3, "x")
    return [(steps, *exact(shape)) for shape in lstm_shapes(Static(tuple(step_shape)), *rest)]


def step_count(count: Array, xs: Array, rest: Sequence[Array]) -> int:
    _block_shapes(shaped(count), shaped(xs), *map(shaped, rest))
    if not 0 <= count <= len(xs):
        raise InvalidArgumentError(f"seq_len_max is {count}, but x has {len(xs)} steps")
    return int(count)


@op("BlockLSTM", f"seq_len_max: int64, {_LSTM_ARGS}", _LSTM_TYPES, shape=_block_shapes, compute_bound=True)
def block_lstm(count: Array, xs: Array, *rest: Array, cell: _Lstm) -> Array:
    return _lstm_steps(xs, rest, step_count(count, xs, rest), "icfo", cell, cell.forget_bias)


@op("BlockLSTMV2", f"seq_len_max: int64, {_LSTM_ARGS}", _LSTM_TYPES, shape=_block_shapes, compute_bound=True)
def block_lstm_v2(count: Array, xs: Array, *rest: Array, cell: _LstmV2) -> Array:
    return _lstm_steps(xs, rest, step_count(count, xs, rest), "ifco", cell, 0.0)


def gru_shapes(x: Static, hidden: Static, w_ru: Static, w_c: Static, b_ru: Static, b_c: Static) -> list[Shape]:
    batch, width = with_rank(x, 2, "x")
    batch, units = exact(unify((batch, None), hidden.shape))
    _check_shape("w_ru", w_ru, total(width, units), product(2, units))
    _check_shape("w_c", w_c, total(width, units), units)
    _check_shape("b_ru", b_ru, product(2, units))
    _check_shape("b_c", b_c, units)
    return [(batch, units)] * 4


@composite(
    "GRUBlockCell",
    "x: T, h_prev: T, w_ru: T, w_c: T, b_ru: T, b_c: T -> r: T, u: T, c: T, h: T",
    "T: float32",
    check=gru_shapes,
    compute_bound=True,
)
def gru_block_cell(x: Operand, hidden: Operand, *parameters: Operand) -> tuple[Operand, ...]:
    w_ru, w_c, b_ru, b_c = parameters
    sums = apply("Split", 1, apply("ConcatV2", x, hidden, 1) @ w_ru + b_ru, num_split=2)
    reset, update = (apply("Sigmoid", each) for each in sums)
    candidate = apply("Tanh", apply("ConcatV2", x, hidden * reset, 1) @ w_c + b_c)
    return reset, update, candidate, update * (hidden - candidate) + candidate
