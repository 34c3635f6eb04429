"""Folds what follows a matrix product or a convolution into it: a bias, batch norm, constant scales, and Relu."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.fusion.chains import constant_like, guards_of, replace_chain, sole_reader
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, Port
from jitflow.ops.attrs import Shape
from jitflow.ops.neural.biased import EXTENDED_OPS, PREFIX
from jitflow.ops.static import is_known

_CLAMPS = {"Relu": {"low": 0.0}, "Relu6": {"low": 0.0, "high": 6.0}}
_BIAS_ADDS = ("BiasAdd", "BiasAddV1")
_ADDS = ("Add", "AddV2", *_BIAS_ADDS)
_BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
_MOST_ACCUMULATED_DEPTH = 16  # each term is rounded to the total's precision
_MOST_CHANNELS = 1 << 24  # a constant bias is written out for each

Affine = tuple[Array, Array]  # a factor and a term for each channel


def fold_epilogues(graph: DataflowGraph) -> None:
    for node in [node for node in graph.nodes if _is_extensible(node)]:
        epilogue = _Epilogue(node, node)
        while (reader := sole_reader(epilogue.last)) and epilogue.absorb(reader):
            epilogue.last = reader
        if epilogue.last is not node:
            epilogue.install()


def _is_extensible(node: Node) -> bool:
    if node.op not in EXTENDED_OPS or node.output_types[0] not in (dtypes.float32, dtypes.float64):
        return False
    shape = static_of(Port(node, 0)).shape or ()
    return _has_channels_last(node) and bool(shape) and (shape[-1] or 0) <= _MOST_CHANNELS


def _has_channels_last(node: Node) -> bool:
    return bool(node.attrs.get("data_format", "NHWC") == "NHWC")


@dataclass
class _Epilogue:
    """The nodes from `product` to `last` compute `clamp(product * factor + term + bias)`."""

    product: Node
    last: Node
    affine: Affine | None = None
    constants: list[Port] = field(default_factory=list)  # those that went into `affine`
    bias: Port | None = None  # one that is known only in the run
    clamp: dict[str, float] | None = None

    @property
    def shape(self) -> tuple[int | None, ...]:
        return static_of(Port(self.product, 0)).shape or ()

    def absorb(self, node: Node) -> bool:
        if self.clamp or not _has_channels_last(node):
            return False
        if node.op in _CLAMPS:
            self.clamp = _CLAMPS[node.op]
            return True
        others = [port for port in node.inputs if port.node is not self.last]
        leads = node.inputs[0].node is self.last
        if self.bias or not self.shape[-1] or not (leads or node.op in ("Add", "AddV2", "Mul")):
            return False
        with np.errstate(all="ignore"):
            step = self._constant_step(node, others)
            if step is not None and self._compose(step):
                self.constants += others
                return True
        if node.op in _ADDS and self.affine is None and self._can_start_from(node, static_of(others[0]).shape):
            self.bias = others[0]
        return self.bias is not None

    def _can_start_from(self, addition: Node, addend: Shape) -> bool:
        """A row; or the total of a weight's gradient, which takes longer to write than a small batch to multiply."""
        if addend == self.shape[-1:]:
            return True
        is_gradient = (
            self.product.op == "MatMul" and self.product.attrs["transpose_a"] and addition.op not in _BIAS_ADDS
        )
        depth = (static_of(self.product.inputs[0]).shape or (None,))[0] or 0
        return is_gradient and is_known(addend) and addend == self.shape and 0 < depth <= _MOST_ACCUMULATED_DEPTH

    def _constant_step(self, node: Node, others: list[Port]) -> Affine | None:
        is_batch_norm = node.op in _BATCH_NORMS
        values = [self._for_each_channel(port, is_batch_norm or node.op in _BIAS_ADDS) for port in others]
        known = [value for value in values if value is not None]
        if len(known) < len(values):
            return None
        one, zero = np.ones(()), np.zeros(())
        if is_batch_norm:
            if node.attrs["is_training"] or len(self.shape) != 4 or any(edge.src_output > 0 for edge in node.out_edges):
                return None
            scale, offset, mean, variance = known
            factor = scale / np.sqrt(variance + node.attrs["epsilon"])
            return factor, offset - mean * factor
        if node.op in _ADDS or node.op == "Sub":
            return one, -known[0] if node.op == "Sub" else known[0]
        if node.op in ("Mul", "RealDiv"):
            return known[0] if node.op == "Mul" else 1 / known[0], zero
        return None

    def _for_each_channel(self, port: Port, must_be_vector: bool) -> Array | None:
        value = static_of(port).value
        if value is None or value.dtype.kind != "f" or value.ndim > len(self.shape):
            return None
        if must_be_vector:
            fits = value.shape == self.shape[-1:]
        else:
            fits = value.size == 1 or (value.size == self.shape[-1] == value.shape[-1])
        return value.ravel().astype(np.float64) if fits else None

    def _compose(self, step: Affine) -> bool:
        factor, term = self.affine or (1.0, 0.0)
        affine = factor * step[0], term * step[0] + step[1]
        if np.any(step[0] != 1) and self._scaled_weights(affine[0]) is None:
            return False
        if not np.all(np.abs(affine[1]) <= np.finfo(self.product.output_types[0].dtype).max):
            return False
        self.affine = affine
        return True

    def _scaled_weights(self, factor: Array) -> Array | None:
        """None unless the weights are constant, are this product's alone, and stay in the range of normal numbers."""
        port, attrs = self.product.inputs[1], self.product.attrs
        weights = static_of(port).value
        if weights is None or sum(not edge.is_control for edge in port.node.out_edges) > 1:
            return None
        factors = np.broadcast_to(factor, self.shape[-1] or 0)
        if self.product.op == "DepthwiseConv2dNative":
            factors = factors.reshape(weights.shape[-2:])
        elif attrs.get("transpose_b") or attrs.get("adj_y"):
            factors = factors[:, None]
        limits = np.finfo(weights.dtype)
        scaled = weights * factors.astype(weights.dtype)
        return scaled if np.all(np.abs(factors) > limits.eps**2) and np.isfinite(scaled).all() else None

    def install(self) -> None:
        product, (x, weights), bias = self.product, self.product.inputs, [self.bias] if self.bias else []
        if self.affine:
            factor, term = self.affine
            if np.any(factor != 1) and (scaled := self._scaled_weights(factor)) is not None:
                weights = constant_like(weights, scaled)
            first, term = self.constants[0], np.broadcast_to(term, self.shape[-1] or 0)
            given = static_of(first).value
            bias = [first if given is not None and np.array_equal(given, term) else constant_like(first, term)]
        attrs = product.attrs | (self.clamp or {})
        replace_chain(
            product, self.last, PREFIX + product.op, [x, weights, *bias], attrs, guards_of(self.constants[1:])
        )
