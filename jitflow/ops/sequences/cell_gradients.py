"""The gradient ops of the block LSTM and GRU cells, which TensorFlow's training graphs hold."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jitflow.dtypes import Array
from jitflow.ops.arguments import all_shaped, exact
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.numerics import widened
from jitflow.ops.sequences.cells import gru_shapes, lstm_shapes, step_count
from jitflow.ops.static import Static, unify

_CELL = "x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T"
_GATES = "i: T, cs: T, f: T, o: T, ci: T, co: T"
_PEEPHOLES = "wci_grad: T, wcf_grad: T, wco_grad: T"
_LSTM_TYPES = "T: float16|float32"
_CELL_INPUTS = 8


def _check_alike(shape: tuple[int, ...], arrays: Sequence[Array]) -> None:
    for array in arrays:
        unify(shape, array.shape)


def _step_back(
    before: Array,
    peepholes: Sequence[Array] | None,
    gates: Sequence[Array],
    by_state: Array,
    by_hidden: Array,
    gate_order: str,
) -> tuple[Array, Array, Array]:
    """Return the gradients of the state `before` the step, of the gates' sums, and of the three peepholes."""
    admit, state, forget, emit, candidate, squashed = gates
    peep_in, peep_forget, peep_out = peepholes or (0, 0, 0)
    sums = {"o": emit * (1 - emit) * by_hidden * squashed}
    by_state = by_state + (1 - squashed * squashed) * by_hidden * emit + sums["o"] * peep_out
    sums["c"] = (1 - candidate * candidate) * by_state * admit
    sums["f"] = forget * (1 - forget) * by_state * before
    sums["i"] = admit * (1 - admit) * by_state * candidate
    by_peepholes = np.stack([sums["i"] * before, sums["f"] * before, sums["o"] * state]).sum(1)
    return (
        by_state * forget + sums["i"] * peep_in + sums["f"] * peep_forget,
        np.hstack([sums[gate] for gate in gate_order]),
        by_peepholes if peepholes else np.zeros_like(by_peepholes),
    )


def _cell_gradient_shapes(*inputs: Static) -> list[Shape]:
    batch, units = exact(lstm_shapes(*inputs[:_CELL_INPUTS])[0])
    return [(batch, units), (batch, units and 4 * units), *[(units,)] * 3]


@op(
    "LSTMBlockCellGrad",
    f"{_CELL}, {_GATES}, cs_grad: T, h_grad: T -> cs_prev_grad: T, dicfo: T, {_PEEPHOLES}",
    _LSTM_TYPES,
    shape=_cell_gradient_shapes,
    compute_bound=True,
)
def lstm_cell_gradient(*inputs: Array, use_peephole: bool) -> tuple[Array, ...]:
    _check_alike(exact(_cell_gradient_shapes(*all_shaped(inputs))[0]), inputs[_CELL_INPUTS:])
    _, before, _, _, *peepholes, _ = map(widened, inputs[:_CELL_INPUTS])
    *gates, by_state, by_hidden = map(widened, inputs[_CELL_INPUTS:])
    by_before, by_sums, by_peepholes = _step_back(
        before, peepholes if use_peephole else None, gates, by_state, by_hidden, "icfo"
    )
    return by_before, by_sums, *by_peepholes


def _define_block_gradient(name: str, gate_order: str) -> None:
    @op(
        name,
        f"seq_len_max: int64, {_CELL}, {_GATES}, h: T, cs_grad: T, h_grad: T"
        f" -> x_grad: T, cs_prev_grad: T, h_prev_grad: T, w_grad: T, {_PEEPHOLES}, b_grad: T",
        _LSTM_TYPES,
        shape=lambda _, *inputs: [x.shape for x in inputs[:_CELL_INPUTS]],
        compute_bound=True,
    )
    def kernel(length: Array, *inputs: Array, use_peephole: bool) -> tuple[Array, ...]:
        count = step_count(length, inputs[0], inputs[1:_CELL_INPUTS])
        xs, state, hidden, weights, *peepholes, bias = map(widened, inputs[:_CELL_INPUTS])
        _check_alike((len(xs), *state.shape), inputs[_CELL_INPUTS:])
        *gates, hiddens, by_states, by_hiddens = map(widened, inputs[_CELL_INPUTS:])
        states, hiddens = np.concatenate([state[None], gates[1]]), np.concatenate([hidden[None], hiddens])
        width, by_sums = xs.shape[2], np.zeros((len(xs), len(state), len(bias)), np.float32)
        by_state, by_hidden, by_peepholes = np.zeros_like(state), np.zeros_like(hidden), np.zeros_like(peepholes)
        for step in reversed(range(count)):
            by_state, by_sums[step], shares = _step_back(
                states[step],
                peepholes if use_peephole else None,
                [gate[step] for gate in gates],
                by_state + by_states[step],
                by_hidden + by_hiddens[step],
                gate_order,
            )
            by_hidden = by_sums[step] @ weights[width:].T
            by_peepholes += shares
        by_weights = np.tensordot(np.concatenate([xs, hiddens[:-1]], 2)[:count], by_sums[:count], ((0, 1), (0, 1)))
        return by_sums @ weights[:width].T, by_state, by_hidden, by_weights, *by_peepholes, by_sums.sum((0, 1))


_define_block_gradient("BlockLSTMGrad", "icfo")
_define_block_gradient("BlockLSTMGradV2", "ifco")


def _gru_gradient_shapes(*inputs: Static) -> list[Shape]:
    batch, units = exact(gru_shapes(*inputs[:6])[0])
    return [inputs[0].shape, (batch, units), (batch, units), (batch, units and 2 * units)]


@op(
    "GRUBlockCellGrad",
    "x: T, h_prev: T, w_ru: T, w_c: T, b_ru: T, b_c: T, r: T, u: T, c: T, d_h: T"
    " -> d_x: T, d_h_prev: T, d_c_bar: T, d_r_bar_u_bar: T",
    "T: float32",
    shape=_gru_gradient_shapes,
    compute_bound=True,
)
def gru_cell_gradient(*inputs: Array) -> tuple[Array, ...]:
    _check_alike(exact(_gru_gradient_shapes(*all_shaped(inputs))[1]), inputs[6:])
    x, hidden, w_ru, w_c, _, _, reset, update, candidate, by_output = inputs
    by_candidate = by_output * (1 - update) * (1 - candidate * candidate)
    by_x, by_kept = np.split(by_candidate @ w_c.T, [x.shape[1]], 1)
    by_gates = np.hstack(
        [by_kept * hidden * reset * (1 - reset), by_output * (hidden - candidate) * update * (1 - update)]
    )
    more_by_x, by_hidden = np.split(by_gates @ w_ru.T, [x.shape[1]], 1)
    return by_x + more_by_x, by_hidden + by_kept * reset + by_output * update, by_candidate, by_gates
