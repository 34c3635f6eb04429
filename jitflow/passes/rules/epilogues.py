"""Folds what follows a matrix product or a convolution into it: a bias, batch norm, constant scales, and Relu.

No step is merged with another or moved into the weights, since that would round differently.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, NodeClass, Port, traits_of
from jitflow.ops.attrs import Shape
from jitflow.ops.neural.biased import EXTENDED_OPS, MOST_OPERATORS, PREFIX
from jitflow.ops.static import is_known
from jitflow.passes.edits import control_dependencies
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet, only_user

_CLAMPS = {"Relu": {"low": 0.0}, "Relu6": {"low": 0.0, "high": 6.0}}
_BIAS_ADDS = ("BiasAdd", "BiasAddV1")
_ADDS = ("Add", "AddV2", *_BIAS_ADDS)
_BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
_MOST_ACCUMULATED_DEPTH = 16  # a shallow product can be added to a total in place
_MOST_ALIGNED_BYTES, _CACHE_LINE = 64 << 10, 64
_MOST_CHANNELS = 1 << 24  # a constant bias is written out for each

ConstantStep = tuple[str, Array]  # an operator, and its right operand for all channels or for each

fold_epilogues = RuleSet("fold_epilogues")


def _is_extensible(node: Node) -> bool:
    if node._output_types[0] not in (dtypes.float32, dtypes.float64):
        return False
    shape = static_of(Port(node, 0)).shape or ()
    return _has_channels_last(node) and bool(shape) and (shape[-1] or 0) <= _MOST_CHANNELS


def _has_channels_last(node: Node) -> bool:
    return bool(node.attrs.get("data_format", "NHWC") == "NHWC")


@fold_epilogues.rule(Op(EXTENDED_OPS, where=_is_extensible))
def fold_epilogue(b: Rewriter, product: Node) -> None:
    """Relu(BiasAdd(MatMul(x, w), bias)) -> _BiasedMatMul(x, w, bias), clamped at 0."""
    epilogue = _Epilogue(product, product)
    while (user := only_user(epilogue.last)) and epilogue.absorb(user):
        b.absorb(epilogue.last)
        epilogue.last = user
    if epilogue.last is not product:
        b.replace(epilogue.last, b.succeed(product, epilogue.build(b)))


@dataclass
class _Epilogue:
    """The nodes from `product` to `last` compute `product + bias`, then the steps, and then the clamp."""

    product: Node
    last: Node
    bias: Port | None = None
    steps: list[ConstantStep] = field(default_factory=list)
    constants: list[Port] = field(default_factory=list)  # those that went into `steps`
    clamp: dict[str, float] | None = None

    @property
    def shape(self) -> tuple[int | None, ...]:
        return static_of(Port(self.product, 0)).shape or ()

    def absorb(self, node: Node) -> bool:
        if self.clamp or not _has_channels_last(node):
            return False
        if node.op in _CLAMPS:
            if self.steps and _may_give_negative_zero(self.steps[-1]):  # which Relu makes positive, unlike a clamp
                self.steps.append(("+", np.zeros(1)))
            self.clamp = _CLAMPS[node.op]
            return True
        others = [port for port in node.inputs if port.node is not self.last]
        leads = node.inputs[0].node is self.last
        if not self.shape[-1] or not (leads or traits_of(node).commutative):
            return False
        if self.last is self.product and node.op in _ADDS and self._can_add(node, static_of(others[0]).shape):
            self.bias = others[0]
            return True
        steps = self._constant_steps(node, others)
        if not steps or not self._has_room_for(steps):
            return False
        self.steps += steps
        self.constants += others
        return True

    def _can_add(self, addition: Node, addend: Shape) -> bool:
        """Return whether it is a row, or a weight's gradient, whose writing takes longer than a shallow product."""
        if addend == self.shape[-1:]:
            return True
        is_gradient = (
            self.product.op == "MatMul" and self.product.attrs["transpose_a"] and addition.op not in _BIAS_ADDS
        )
        depth = (static_of(self.product.inputs[0]).shape or (None,))[0] or 0
        return is_gradient and is_known(addend) and addend == self.shape and 0 < depth <= _MOST_ACCUMULATED_DEPTH

    def _has_room_for(self, steps: list[ConstantStep]) -> bool:
        """Return whether to add steps. Each sequence of them is compiled anew, which pays only for a trained layer."""
        if self.last is self.product and [operator for operator, _ in steps] == ["+"]:
            return True
        is_layer = static_of(self.product.inputs[1]).value is not None and self.shape[-1] != 1
        return is_layer and len(self.steps) + len(steps) < MOST_OPERATORS

    def _constant_steps(self, node: Node, others: list[Port]) -> list[ConstantStep]:
        is_batch_norm = node.op in _BATCH_NORMS
        values = [self._for_each_channel(port, is_batch_norm or node.op in _BIAS_ADDS) for port in others]
        known = [value for value in values if value is not None]
        if len(known) < len(values):
            return []
        if is_batch_norm:
            if node.attrs["is_training"] or len(self.shape) != 4 or any(edge.src_output > 0 for edge in node.out_edges):
                return []
            scale, offset, mean, variance = known
            with np.errstate(all="ignore"):
                return [("+", -mean), ("*", scale / np.sqrt(variance + node.attrs["epsilon"])), ("+", offset)]
        if node.op in _ADDS or node.op == "Sub":
            return [("+", -known[0] if node.op == "Sub" else known[0])]
        return [("*" if node.op == "Mul" else "/", known[0])] if node.op in ("Mul", "RealDiv") else []

    def _for_each_channel(self, port: Port, must_be_vector: bool) -> Array | None:
        value = static_of(port).value
        if value is None or value.dtype.kind != "f" or value.ndim > len(self.shape):
            return None
        if must_be_vector:
            fits = value.shape == self.shape[-1:]
        else:
            fits = value.size == 1 or (value.size == self.shape[-1] == value.shape[-1])
        return value.ravel() if fits else None

    def build(self, b: Rewriter) -> Port:
        product, inputs = self.product, [*self.product.inputs, *filter(None, [self.bias])]
        inputs[1:] = [_aligned(b, port) for port in inputs[1:]]
        operators = "".join(operator for operator, _ in self.steps)
        rows = [np.broadcast_to(operand, self.shape[-1] or 0) for _, operand in self.steps]
        # The new constants stand where the first of the old ones did.
        dtype, after = product._output_types[0], [*control_dependencies(self.constants[0])] if self.constants else []
        b.ignore(*self.constants[:1])
        if self.bias is None and operators.startswith("+"):
            inputs.append(b.constant(_on_a_cache_line(rows.pop(0).astype(dtype.dtype)), dtype, after))
            operators = operators[1:]
        if operators:
            inputs.append(b.constant(_on_a_cache_line(np.stack(rows).astype(dtype.dtype)), dtype, after))
        return b.op(PREFIX + product.op, *inputs, **{**product.attrs, **(self.clamp or {}), "operators": operators})


def _aligned(b: Rewriter, port: Port) -> Port:
    """Return an aligned copy of a small constant that has no other use. Kernels read these where they lie."""
    value = static_of(port).value
    is_own = port.node._node_class is NodeClass.CONSTANT and len(port.node.out_edges) == 1
    if not is_own or value is None or value.nbytes > _MOST_ALIGNED_BYTES:
        return port
    b.ignore(port)
    return b.constant(_on_a_cache_line(value), port.dtype, port.node.control_inputs)


def _on_a_cache_line(value: Array) -> Array:
    """Return a copy that starts on one. NumPy aligns to 16 bytes, so half of a kernel's vector loads may span two."""
    room = np.empty(value.nbytes + _CACHE_LINE, np.uint8)
    copy = np.ndarray(value.shape, value.dtype, room, -room.ctypes.data % _CACHE_LINE)
    copy[...] = value
    return copy


def _may_give_negative_zero(step: ConstantStep) -> bool:
    operator, operand = step
    return operator != "+" or bool(np.signbit(operand[operand == 0]).any())
