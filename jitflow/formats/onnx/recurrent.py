"""RNN, GRU and LSTM, as loops. The inputs of all steps are multiplied by their weights beforehand."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from jitflow import dtypes
from jitflow.errors import UnimplementedError
from jitflow.formats.onnx.emitter import Emitter
from jitflow.ops.onnx import activations as layers
from jitflow.ops.onnx import tensors
from jitflow.ops.onnx.products import matmul
from jitflow.ops.onnx.table import mapping
from jitflow.ops.onnx.tensors import (
    choose,
    expand_dims,
    filled,
    gather,
    known,
    size_of,
    split,
    stack,
    transpose,
    where,
    with_rank,
    with_shape,
)
from jitflow.ops.onnx.values import Value, cast, op

Activation = Callable[[Value], Value]

# Each function, and the parameters that it takes from the lists of alphas and betas.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], str]] = {
    **{name.lower(): (partial(op, name), "") for name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")},
    "affine": (lambda x, alpha=1.0, beta=0.0: x * alpha + beta, "alpha beta"),
    "leakyrelu": (layers.leaky_relu, "alpha"),
    "thresholdedrelu": (layers.thresholded_relu, "alpha"),
    "scaledtanh": (lambda x, alpha=1.0, beta=1.0: op("Tanh", x * beta) * alpha, "alpha beta"),
    "hardsigmoid": (layers.hard_sigmoid, "alpha beta"),
    "elu": (layers.elu, "alpha"),
}


class _Direction(NamedTuple):
    """The parameters of one direction."""

    recurrence: Value  # [hidden, gates * hidden]
    input_bias: Value
    state_bias: Value
    peepholes: Value | None
    activations: list[Activation]
    clipped: Activation


Step = Callable[[Value, list[Value]], list[Value]]  # from a step's input product and the state to the next state
Cell = Callable[[_Direction], tuple[Value, Step]]  # gives the bias of the input product, and the step


@dataclass
class _Options:
    """The attributes that all three operators have."""

    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    activations: Sequence[str] = ()
    clip: float | None = None
    direction: str = "forward"
    hidden_size: int = 0
    layout: int = 0

    @staticmethod
    def of(attrs: dict[str, Any]) -> _Options:
        for name in attrs.keys() - _Options.__annotations__.keys():
            raise UnimplementedError(f"the attribute '{name}'")
        return _Options(**attrs)

    def functions(self, usual: list[str], directions: int) -> Iterator[Activation]:
        numbers = {"alpha": list(self.activation_alpha), "beta": list(self.activation_beta)}
        for name in self.activations or usual * directions:
            function, parameters = choose("an activation", name.lower(), _ACTIVATIONS)
            yield partial(function, **{each: numbers[each].pop(0) for each in parameters.split() if numbers[each]})

    def clipped(self, x: Value) -> Value:
        return x if self.clip is None else tensors.clip(x, -self.clip, self.clip)


def _layer(
    emitter: Emitter,
    cell: Cell,
    usual_activations: list[str],
    options: _Options,
    x: Value,
    parameters: tuple[Value, Value, Value | None, Value | None],
    lengths: Value | None,
    initial: list[Value | None],
) -> list[Value]:
    def time_major(y: Value) -> Value:
        return transpose(y, [1, 0, 2]) if options.layout else with_rank(y, 3)

    weights, recurrence, bias, peepholes = parameters
    reverses = choose("direction", options.direction, {"forward": [0], "reverse": [1], "bidirectional": [0, 1]})
    x, hidden = time_major(x), options.hidden_size or known(recurrence.dims[2])
    functions = list(options.functions(usual_activations, len(reverses)))
    stacks, lasts = [], []
    for side, is_reversed in enumerate(reverses):
        biases = [filled([size_of(weights, 1)], 0, x.dtype)] * 2 if bias is None else split(bias[side], 2, 0)
        direction = _Direction(
            transpose(recurrence[side], [1, 0]),
            biases[0],
            biases[1],
            peepholes=None if peepholes is None else peepholes[side],
            activations=functions[side * len(usual_activations) :][: len(usual_activations)],
            clipped=options.clipped,
        )
        input_bias, step = cell(direction)
        products = matmul(_reversed(x, lengths) if is_reversed else x, transpose(weights[side], [1, 0])) + input_bias
        state = [filled([size_of(x, 1), hidden], 0, x.dtype) if y is None else time_major(y)[side] for y in initial]
        last, outputs = _run(emitter, step, products, [with_shape(y, [x.dims[1], hidden]) for y in state], lengths)
        stacks.append(_reversed(outputs, lengths) if is_reversed else outputs)
        lasts.append(last)
    y, states = stack(stacks, 1), [stack(each, options.layout) for each in zip(*lasts, strict=True)]
    return [transpose(y, [2, 0, 1, 3]) if options.layout else y, *states]


def _reversed(x: Value, lengths: Value | None) -> Value:
    return op("ReverseV2", x, [0]) if lengths is None else op("ReverseSequence", x, lengths, seq_dim=0, batch_dim=1)


def _run(
    emitter: Emitter, step: Step, products: Value, initial: list[Value], lengths: Value | None
) -> tuple[list[Value], Value]:
    """Return the last state and all the outputs. Past its length, a row keeps its state and gives zeros."""
    ends = None if lengths is None else expand_dims(cast(lengths, dtypes.int32), 1)

    def advance(index: Value, state: list[Value]) -> tuple[list[Value], list[Value]]:
        updated = step(gather(products, index), state)
        if ends is None:
            return updated, updated[:1]
        is_live = index < ends
        return [where(is_live, *pair) for pair in zip(updated, state, strict=True)], [where(is_live, updated[0], 0)]

    last, (outputs,) = emitter.repeat(size_of(products, 0), initial, advance)
    return last if ends is None else [where(ends > 0, y, 0) for y in last], outputs


@mapping("RNN")
def simple_layer(
    x: Value,
    weights: Value,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial: Value | None = None,
    *,
    emitter: Emitter,
    **attrs: Any,
) -> list[Value]:
    def cell(d: _Direction) -> tuple[Value, Step]:
        (f,) = d.activations
        return d.input_bias + d.state_bias, lambda row, state: [f(d.clipped(row + matmul(state[0], d.recurrence)))]

    return _layer(emitter, cell, ["Tanh"], _Options.of(attrs), x, (weights, recurrence, bias, None), lengths, [initial])


@mapping("GRU")
def gated_layer(
    x: Value,
    weights: Value,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial: Value | None = None,
    *,
    emitter: Emitter,
    linear_before_reset: int = 0,
    **attrs: Any,
) -> list[Value]:
    def cell(d: _Direction) -> tuple[Value, Step]:
        (f, g), size = d.activations, size_of(d.recurrence, 0)
        for_gates, for_candidate = d.recurrence[:, : 2 * size], d.recurrence[:, 2 * size :]

        def step(row: Value, state: list[Value]) -> list[Value]:
            (h,), inputs = state, split(row, 3, 1)
            carried = matmul(h, d.recurrence) + d.state_bias if linear_before_reset else matmul(h, for_gates)
            parts = split(carried, 3 if linear_before_reset else 2, 1)
            update, reset = (f(d.clipped(inputs[gate] + parts[gate])) for gate in range(2))
            kept = reset * parts[2] if linear_before_reset else matmul(reset * h, for_candidate)
            return [(1 - update) * g(d.clipped(inputs[2] + kept)) + update * h]

        return d.input_bias if linear_before_reset else d.input_bias + d.state_bias, step

    parameters = weights, recurrence, bias, None
    return _layer(emitter, cell, ["Sigmoid", "Tanh"], _Options.of(attrs), x, parameters, lengths, [initial])


@mapping("LSTM")
def lstm_layer(
    x: Value,
    weights: Value,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    emitter: Emitter,
    input_forget: int = 0,
    **attrs: Any,
) -> list[Value]:
    def cell(d: _Direction) -> tuple[Value, Step]:
        (f, g, squash), looks = d.activations, None if d.peepholes is None else split(d.peepholes, 3, 0)

        def step(row: Value, state: list[Value]) -> list[Value]:
            h, c = state
            sums = split(row + matmul(h, d.recurrence), 4, 1)  # input, output, forget, candidate

            def gate(number: int, seen: Value) -> Value:
                return f(d.clipped(sums[number] if looks is None else sums[number] + looks[number] * seen))

            admit = gate(0, c)
            c = (1 - admit if input_forget else gate(2, c)) * c + admit * g(d.clipped(sums[3]))
            return [gate(1, c) * squash(c), c]

        return d.input_bias + d.state_bias, step

    parameters, usual = (weights, recurrence, bias, peepholes), ["Sigmoid", "Tanh", "Tanh"]
    return _layer(emitter, cell, usual, _Options.of(attrs), x, parameters, lengths, [initial_h, initial_c])
