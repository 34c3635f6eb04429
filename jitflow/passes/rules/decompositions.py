"""Spells out compound ops in simple ones, which have native kernels and fuse with their neighbours.

It is done only where every shape is known and has passed the op's own checks, so nothing that is added can fail.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.graph.inference import known_shape, static_of
from jitflow.graph.node import Node, Port
from jitflow.ops.maths.elementwise import NATIVE_TYPES
from jitflow.ops.static import is_known
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet

_WIDEST_RESPONSE = 16  # channels on each side; each is an operand of its own
_LONGEST_ROLL = 1024  # elements; with more, calling its kernel costs little


@dataclass(frozen=True)
class Term:
    """A tensor whose shape is known. Its operators add nodes."""

    speller: Speller
    port: Port

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(size or 0 for size in static_of(self.port).shape or ())

    def __add__(self, other: Term | float) -> Term:
        return self.speller.apply("AddV2", self, other)

    def __sub__(self, other: Term | float) -> Term:
        return self.speller.apply("Sub", self, other)

    def __mul__(self, other: Term | float) -> Term:
        return self.speller.apply("Mul", self, other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.speller.apply("RealDiv", self, other)

    def __matmul__(self, other: Term) -> Term:
        return self.speller.apply("MatMul", self, other)


class Speller:
    def __init__(self, b: Rewriter) -> None:
        self.attrs, self._b = b.near.attrs, b

    def apply(self, op: str, *inputs: Any, **attrs: Any) -> Term:
        return self.apply_for_all(op, *inputs, **attrs)[0]

    def apply_for_all(self, op: str, *inputs: Any, **attrs: Any) -> list[Term]:
        ports = [(each if isinstance(each, Term) else self.constant(each)).port for each in inputs]
        node = self._b.op(op, *ports, **attrs).node
        return [Term(self, Port(node, slot)) for slot in range(len(node.output_types))]

    def constant(self, value: Any, dtype: DType | None = None) -> Term:
        return Term(
            self, self._b.constant(value, dtype or (dtypes.float32 if isinstance(value, float) else dtypes.int32))
        )


def _is_settled(node: Node) -> bool:
    if any(port.is_ref for port in node.inputs):
        return False
    if node.op == "Roll":
        return _is_short_roll(node)
    if set(node.input_types) != {dtypes.float32}:
        return False
    if node.op in _BATCH_NORMS and not node.attrs["is_training"]:
        return False  # that has a kernel, and folds into a convolution
    if node.attrs.get("depth_radius", 0) > _WIDEST_RESPONSE:
        return False
    return known_shape(Port(node, 0)) is not None and all(is_known(static_of(port).shape) for port in node.inputs)


def _is_short_roll(node: Node) -> bool:
    shape, arguments = known_shape(Port(node, 0)), [static_of(port).value for port in node.inputs[1:]]
    is_one_shift = all(value is not None and value.size == 1 for value in arguments)
    return is_one_shift and node.input_types[0] in NATIVE_TYPES and 1 < math.prod(shape or ()) <= _LONGEST_ROLL


def _roll(s: Speller, x: Term, shift: Term, axis: Term) -> Sequence[Term]:
    (places,), (along,) = (static_of(term.port).items or () for term in (shift, axis))
    size = x.shape[along or 0]
    if not (moved := (places or 0) % size):
        return [x]
    head, tail = s.apply_for_all("SplitV", x, [size - moved, moved], along, num_split=2)
    return [s.apply("ConcatV2", tail, head, along)]


class _Channels:
    """Sums over all that one channel of an image holds."""

    def __init__(self, s: Speller, image: Term) -> None:
        self._s, axis = s, s.attrs["data_format"].index("C")
        self._others = [other for other in range(len(image.shape)) if other != axis]
        self._spread = [image.shape[axis]] + [1] * (len(image.shape) - 1 - axis)
        self.count = math.prod(image.shape) // image.shape[axis]

    def reduce(self, op: str, image: Term) -> Term:
        return self._s.apply(op, image, self._others)

    def spread(self, vector: Term) -> Term:
        return self._s.apply("Reshape", vector, self._spread) if len(self._spread) > 1 else vector


def _batch_norm(s: Speller, x: Term, scale: Term, offset: Term, *running: Term) -> Sequence[Term]:
    """In training, which is also how Keras 2 writes layer norm."""
    channels, factor = _Channels(s, x), s.attrs["exponential_avg_factor"]
    mean = channels.reduce("Mean", x)
    centred = x - channels.spread(mean)
    variance = channels.reduce("Mean", s.apply("Square", centred))
    gain = scale / s.apply("Sqrt", variance + s.attrs["epsilon"])
    reported = [mean, variance * (channels.count / max(channels.count - 1, 1))]
    if factor != 1:
        reported = [old * (1 - factor) + new * factor for old, new in zip(running, reported, strict=True)]
    return centred * channels.spread(gain) + channels.spread(offset), *reported, mean, variance, s.constant(0.0)


def _batch_norm_gradient(
    s: Speller, dy: Term, x: Term, scale: Term, mean: Term, variance: Term, *_: Term
) -> Sequence[Term]:
    channels, inverse = _Channels(s, x), s.apply("Rsqrt", variance + s.attrs["epsilon"])
    standard = (x - channels.spread(mean)) * channels.spread(inverse)
    by_scale, by_offset = channels.reduce("Sum", dy * standard), channels.reduce("Sum", dy)
    if s.attrs["is_training"]:
        dy = dy - (channels.spread(by_offset) + standard * channels.spread(by_scale)) / float(channels.count)
    nothing = s.constant([], dtypes.float32)
    return dy * channels.spread(scale * inverse), by_scale, by_offset, nothing, nothing


def _global_batch_norm(s: Speller, x: Term, mean: Term, variance: Term, beta: Term, gamma: Term) -> Sequence[Term]:
    gain = gamma if s.attrs["scale_after_normalization"] else s.constant(1.0)
    return [(x - mean) * (gain / s.apply("Sqrt", variance + s.attrs["variance_epsilon"])) + beta]


def _sparse_product(s: Speller, a: Term, b: Term) -> Sequence[Term]:
    return [s.apply("MatMul", a, b, transpose_a=s.attrs["transpose_a"], transpose_b=s.attrs["transpose_b"])]


def _local_response(s: Speller, x: Term) -> Sequence[Term]:
    radius, beta = s.attrs["depth_radius"], s.attrs["beta"]
    padded = s.apply("Pad", x, [[0, 0]] * 3 + [[radius, radius]])
    windows = [s.apply("Slice", padded, [0, 0, 0, start], list(x.shape)) for start in range(2 * radius + 1)]
    norm = reduce(operator.add, [window * window for window in windows]) * s.attrs["alpha"] + s.attrs["bias"]
    if beta not in (0.5, 0.75):
        return [x * s.apply("Pow", norm, -beta)]
    root = s.apply("Rsqrt", norm)
    return [x * (root if beta == 0.5 else root * s.apply("Sqrt", root))]


def _lstm_cell(s: Speller, x: Term, state: Term, hidden: Term, weights: Term, *rest: Term) -> Sequence[Term]:
    peep_in, peep_forget, peep_out, bias = rest

    def gate(total: Term, cell: Term, peephole: Term) -> Term:
        return s.apply("Sigmoid", total + cell * peephole if s.attrs["use_peephole"] else total)

    sums = s.apply_for_all("Split", 1, s.apply("ConcatV2", x, hidden, 1) @ weights + bias, num_split=4)
    admit, candidate = gate(sums[0], state, peep_in), s.apply("Tanh", sums[1])
    forget = gate(sums[2] + s.attrs["forget_bias"], state, peep_forget)
    state = admit * candidate + forget * state
    if (limit := s.attrs["cell_clip"]) > 0:
        state = s.apply("Minimum", s.apply("Maximum", state, -limit), limit)
    emit, squashed = gate(sums[3], state, peep_out), s.apply("Tanh", state)
    return admit, state, forget, emit, candidate, squashed, squashed * emit


def _gru_cell(s: Speller, x: Term, hidden: Term, w_ru: Term, w_c: Term, b_ru: Term, b_c: Term) -> Sequence[Term]:
    sums = s.apply_for_all("Split", 1, s.apply("ConcatV2", x, hidden, 1) @ w_ru + b_ru, num_split=2)
    reset, update = (s.apply("Sigmoid", each) for each in sums)
    candidate = s.apply("Tanh", s.apply("ConcatV2", x, hidden * reset, 1) @ w_c + b_c)
    return reset, update, candidate, update * (hidden - candidate) + candidate


_BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
_RULES: dict[str, Callable[..., Sequence[Term]]] = {
    **dict.fromkeys(_BATCH_NORMS, _batch_norm),
    **dict.fromkeys(("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3"), _batch_norm_gradient),
    "BatchNormWithGlobalNormalization": _global_batch_norm,
    "SparseMatMul": _sparse_product,
    "Roll": _roll,
    "LRN": _local_response,
    "LSTMBlockCell": _lstm_cell,
    "GRUBlockCell": _gru_cell,
}

decompose = RuleSet("decompose")


@decompose.rule(Op(_RULES, where=_is_settled))
def decompose_node(b: Rewriter, node: Node) -> list[Port]:
    speller = Speller(b)
    terms = _RULES[node.op](speller, *(Term(speller, port) for port in node.inputs))
    return [term.port for term in terms[: len(node.output_types)]]
