"""Expands complex arithmetic in a loop into real arithmetic on the parts, which fuses.

Outside a loop it stays whole: NumPy's one pass over a large array beats taking it apart and joining it again.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.graph.frames import find_frames
from jitflow.graph.inference import known_shape, static_of
from jitflow.graph.node import Node, Port
from jitflow.passes.edits import control_dependencies
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet

expand_complex = RuleSet("expand_complex")

Parts = tuple[Port, Port]

_PART_TYPES = {dtypes.complex64: dtypes.float32, dtypes.complex128: dtypes.float64}


def _parts(b: Rewriter, z: Port) -> Parts:
    if z.dtype not in _PART_TYPES:
        return z, b.op("ZerosLike", z)
    part_type, value = _PART_TYPES[z.dtype], static_of(z).value
    if value is not None and value.size == 1:
        after = list(control_dependencies(z))
        return b.constant(value.real, part_type, after), b.constant(value.imag, part_type, after)
    if z.node.op != "Complex" or z.node.control_inputs or z.node._assigned_device != b.near._assigned_device:
        return b.op("Real", z, Tout=part_type), b.op("Imag", z, Tout=part_type)
    x, y = z.node.inputs
    b.ignore(z)
    return (x, y) if known_shape(x) == known_shape(y) is not None else (_broadcast(b, x, y), _broadcast(b, y, x))


def _broadcast(b: Rewriter, x: Port, other: Port) -> Port:
    return b.op("Sub", x, b.op("ZerosLike", other))  # a sum would lose the sign of -0


def _number(b: Rewriter, number: float, like: Port) -> Port:
    return b.constant(number, like.dtype, control_dependencies(like))


def _is(b: Rewriter, x: Port, number: float) -> Port:
    return b.op("Equal", x, _number(b, number, x))


def _on_each_part(op: str, b: Rewriter, *operands: Parts) -> Parts:
    return b.op(op, *[z[0] for z in operands]), b.op(op, *[z[1] for z in operands])


def _multiply(b: Rewriter, z: Parts, w: Parts) -> Parts:
    (p, q), (r, s), times = z, w, partial(b.op, "Mul")
    return b.op("Sub", times(p, r), times(q, s)), b.op("AddV2", times(p, s), times(q, r))


def _divide(b: Rewriter, z: Parts, w: Parts) -> Parts:
    """Divide by Smith's method, which squares nothing and so does not overflow early. A zero gives infinities."""
    is_wide = b.op("GreaterEqual", b.op("Abs", w[0]), b.op("Abs", w[1]))
    pick, times = partial(b.op, "SelectV2", is_wide), partial(b.op, "Mul")
    large, small, first, second = pick(*w), pick(*w[::-1]), pick(*z), pick(*z[::-1])
    ratio = b.op("SelectV2", _is(b, large, 0), b.op("ZerosLike", large), b.op("RealDiv", small, large))
    divisor = b.op("AddV2", large, times(small, ratio))
    imaginary = b.op("Sub", second, times(first, ratio))
    sums = b.op("AddV2", first, times(second, ratio)), pick(imaginary, b.op("Neg", imaginary))
    return _on_each_part("RealDiv", b, sums, (divisor, divisor))


def _modulus(b: Rewriter, z: Parts) -> Port:
    """Return the modulus. Like `hypot`, it does not overflow early, and is infinite if either part is."""
    x, y = b.op("Abs", z[0]), b.op("Abs", z[1])
    large = b.op("Maximum", x, y)
    ratio = b.op("DivNoNan", b.op("Minimum", x, y), large)
    size = b.op("Mul", large, b.op("Sqrt", b.op("AddV2", _number(b, 1, x), b.op("Square", ratio))))
    return b.op("SelectV2", b.op("LogicalOr", _is(b, x, np.inf), _is(b, y, np.inf)), _number(b, np.inf, x), size)


def _angle(b: Rewriter, z: Parts) -> Port:
    return b.op("Atan2", z[1], z[0])


def _exponential(b: Rewriter, z: Parts) -> Parts:
    x, y = z
    size = b.op("Exp", x)
    real, imaginary = (b.op("MulNoNan", b.op(name, y), size) for name in ("Cos", "Sin"))
    return real, b.op("SelectV2", _is(b, y, 0), y, imaginary)


_EXPANSIONS: dict[str, Callable[..., Any]] = {
    **{op: partial(_on_each_part, op) for op in ("Add", "AddV2", "Sub", "Neg", "ZerosLike")},
    "Mul": _multiply,
    "Square": lambda b, z: _multiply(b, z, z),
    "RealDiv": _divide,
    "Div": _divide,
    "Conj": lambda b, z: (z[0], b.op("Neg", z[1])),
    "Exp": _exponential,
    "Log": lambda b, z: (b.op("Log", _modulus(b, z)), _angle(b, z)),
    "ComplexAbs": _modulus,
    "Angle": _angle,
    "Equal": lambda b, z, w: b.op("LogicalAnd", *_on_each_part("Equal", b, z, w)),
    "NotEqual": lambda b, z, w: b.op("LogicalOr", *_on_each_part("NotEqual", b, z, w)),
}


def _is_complex(node: Node) -> bool:
    return not _PART_TYPES.keys().isdisjoint(node._input_types + node._output_types)


def _is_in_loop(b: Rewriter, node: Node) -> bool:
    frame = b.analysis(find_frames).of.get(node)
    return frame is not None and frame.parent is not None


def _joined(b: Rewriter, node: Node, result: Any) -> Port:
    dtype = node._output_types[0]
    return b.op("Complex", *result, Tout=dtype) if dtype in _PART_TYPES else result


@expand_complex.rule(Op(" ".join(_EXPANSIONS), where=_is_complex))
def expand_arithmetic(b: Rewriter, node: Node) -> Port | None:
    """f(z, w) -> Complex(g(Real(z), Imag(z), ...), h(...))."""
    if not _is_in_loop(b, node) or not node.attrs.get("incompatible_shape_error", True):
        return None
    return _joined(b, node, _EXPANSIONS[node.op](b, *[_parts(b, z) for z in node.inputs]))


@expand_complex.rule(Op("Pow", "z", "exponent", where=_is_complex))
def expand_power(b: Rewriter, node: Node, z: Port, exponent: Port) -> Port | None:
    """z ** n -> z * ... * z, for a small whole n."""
    value = static_of(exponent).value
    if not _is_in_loop(b, node) or value is None or value.ndim or value.item() not in range(2, 9):
        return None
    product = base = _parts(b, z)
    for _ in range(int(value.real) - 1):
        product = _multiply(b, product, base)
    return _joined(b, node, product)


@expand_complex.rule(Op("SelectV2", "condition", "z", "w", where=_is_complex))
def expand_selection(b: Rewriter, node: Node, condition: Port, z: Port, w: Port) -> Port | None:
    """SelectV2(c, z, w) -> Complex of a selection for each part."""
    if not _is_in_loop(b, node):
        return None
    return _joined(b, node, _on_each_part("SelectV2", b, (condition, condition), _parts(b, z), _parts(b, w)))


@expand_complex.rule(Op("Sum Mean", "z", "axes", where=_is_complex))
def expand_sum(b: Rewriter, node: Node, z: Port, axes: Port) -> Port | None:
    """Sum(z) -> Complex(Sum(Real(z)), Sum(Imag(z)))."""
    if not _is_in_loop(b, node):
        return None
    return _joined(b, node, [b.op(node.op, part, axes, keep_dims=node.attrs["keep_dims"]) for part in _parts(b, z)])


@expand_complex.rule(Op("Cast", "z", where=_is_complex))
def expand_cast(b: Rewriter, node: Node, z: Port) -> Port | None:
    """Cast(z) -> Complex(Cast(Real(z)), Cast(Imag(z))), for a complex result."""
    part_type = _PART_TYPES.get(node._output_types[0])
    if not _is_in_loop(b, node) or part_type is None or node.attrs["Truncate"]:
        return None
    return _joined(b, node, [b.op("Cast", part, DstT=part_type) for part in _parts(b, z)])


@expand_complex.rule(Op("Real Imag", "z"))
def take_part(b: Rewriter, node: Node, z: Port) -> Port | None:
    """Real(Complex(x, y)) -> x."""
    joined = z.node
    if joined.op != "Complex" or joined.control_inputs or joined._assigned_device != node._assigned_device:
        return None
    if node._output_types[0] is not joined._input_types[0]:
        return None
    b.ignore(z)
    return _broadcast(b, *joined.inputs[:: -1 if node.op == "Imag" else 1])
