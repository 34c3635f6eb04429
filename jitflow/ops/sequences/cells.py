"""TensorFlow's block LSTM and GRU cells. Each gives its gates too, for its gradient op to read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import Size, exact, product, shaped, total, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.composite import Decomposed, Operand, Symbol, apply
from jitflow.ops.definition import op
from jitflow.ops.maths.activations import sigmoid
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


def _lstm_steps(
    xs: Array,
    rest: Sequence[Array],
    count: int,
    gate_order: str,
    forget_bias: float,
    cell_clip: float,
    has_peepholes: bool,
) -> Array:
    """Return all the outputs for `count` steps, and zeros for the steps after."""
    state, hidden, weights, peep_in, peep_forget, peep_out, bias = (x.astype(np.float32, copy=False) for x in rest)
    width = xs.shape[2]
    outputs = np.zeros((_LSTM_OUTPUTS, len(xs), *state.shape), np.float32)
    for step, from_input in enumerate(xs[:count].astype(np.float32, copy=False) @ weights[:width]):
        sums = dict(zip(gate_order, np.split(from_input + hidden @ weights[width:] + bias, 4, 1), strict=True))
        admit = sigmoid(sums["i"] + state * peep_in if has_peepholes else sums["i"])
        forget = sigmoid(sums["f"] + forget_bias + state * peep_forget if has_peepholes else sums["f"] + forget_bias)
        candidate = np.tanh(sums["c"])
        state = admit * candidate + forget * state
        if cell_clip > 0:
            state = state.clip(-cell_clip, cell_clip)
        emit = sigmoid(sums["o"] + state * peep_out if has_peepholes else sums["o"])
        squashed = np.tanh(state)
        hidden = squashed * emit
        outputs[:, step] = admit, state, forget, emit, candidate, squashed, hidden
    return outputs


def _decomposed_lstm_cell(
    x: Symbol, state: Symbol, hidden: Symbol, weights: Symbol, *rest: Symbol, **attrs: Any
) -> Decomposed:
    peep_in, peep_forget, peep_out, bias = rest

    def gate(total: Symbol, cell: Symbol, peephole: Symbol) -> Operand:
        return apply("Sigmoid", total + cell * peephole if attrs["use_peephole"] else total)

    sums = apply("Split", 1, apply("ConcatV2", x, hidden, 1) @ weights + bias, num_split=4)
    admit, candidate = gate(sums[0], state, peep_in), apply("Tanh", sums[1])
    forget = gate(sums[2] + attrs["forget_bias"], state, peep_forget)
    state = admit * candidate + forget * state
    if (limit := attrs["cell_clip"]) > 0:
        state = apply("Minimum", apply("Maximum", state, -limit), limit)
    emit, squashed = gate(sums[3], state, peep_out), apply("Tanh", state)
    return admit, state, forget, emit, candidate, squashed, squashed * emit


@op(
    "LSTMBlockCell", _LSTM_ARGS, _LSTM_TYPES, shape=lstm_shapes, compute_bound=True, decomposition=_decomposed_lstm_cell
)
def lstm_block_cell(
    x: Array, *rest: Array, forget_bias: float = 1.0, cell_clip: float = 3.0, use_peephole: bool = False
) -> Array:
    lstm_shapes(shaped(x), *map(shaped, rest))
    if not rest[0].size:
        raise InvalidArgumentError(f"cs_prev must not be empty, but has shape {shape_text(rest[0].shape)}")
    return _lstm_steps(x[None], rest, 1, "icfo", forget_bias, cell_clip, use_peephole)[:, 0]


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
def block_lstm(
    count: Array, xs: Array, *rest: Array, forget_bias: float = 1.0, cell_clip: float = 3.0, use_peephole: bool = False
) -> Array:
    return _lstm_steps(xs, rest, step_count(count, xs, rest), "icfo", forget_bias, cell_clip, use_peephole)


@op("BlockLSTMV2", f"seq_len_max: int64, {_LSTM_ARGS}", _LSTM_TYPES, shape=_block_shapes, compute_bound=True)
def block_lstm_v2(count: Array, xs: Array, *rest: Array, cell_clip: float = 0.0, use_peephole: bool = False) -> Array:
    return _lstm_steps(xs, rest, step_count(count, xs, rest), "ifco", 0.0, cell_clip, use_peephole)


def gru_shapes(x: Static, hidden: Static, w_ru: Static, w_c: Static, b_ru: Static, b_c: Static) -> list[Shape]:
    batch, width = with_rank(x, 2, "x")
    batch, units = exact(unify((batch, None), hidden.shape))
    _check_shape("w_ru", w_ru, total(width, units), product(2, units))
    _check_shape("w_c", w_c, total(width, units), units)
    _check_shape("b_ru", b_ru, product(2, units))
    _check_shape("b_c", b_c, units)
    return [(batch, units)] * 4


def _gru_cell(
    x: Operand, hidden: Operand, w_ru: Operand, w_c: Operand, b_ru: Operand, b_c: Operand, **_: Any
) -> tuple[Operand, ...]:
    sums = apply("Split", 1, apply("ConcatV2", x, hidden, 1) @ w_ru + b_ru, num_split=2)
    reset, update = (apply("Sigmoid", each) for each in sums)
    candidate = apply("Tanh", apply("ConcatV2", x, hidden * reset, 1) @ w_c + b_c)
    return reset, update, candidate, update * (hidden - candidate) + candidate


@op(
    "GRUBlockCell",
    "x: T, h_prev: T, w_ru: T, w_c: T, b_ru: T, b_c: T -> r: T, u: T, c: T, h: T",
    "T: float32",
    shape=gru_shapes,
    compute_bound=True,
    decomposition=_gru_cell,
)
def gru_block_cell(x: Array, hidden: Array, w_ru: Array, w_c: Array, b_ru: Array, b_c: Array) -> tuple[Array, ...]:
    gru_shapes(*map(shaped, (x, hidden, w_ru, w_c, b_ru, b_c)))
    return _gru_cell(x, hidden, w_ru, w_c, b_ru, b_c)
