"""The vector emitter: LLVM values that behave like NumPy's arrays, so that running an expression on them emits it.

float16 and bfloat16 exist only in memory. Loading widens them to float32, and storing rounds to nearest even.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.lib.mixins import NDArrayOperatorsMixin

from jitflow.native.target import host
from jitflow.ops.attrs import Attrs
from jitflow.ops.maths.elementwise import HALF_TYPES, find_elementwise

Lowering = Callable[..., Any]

_I32 = ir.IntType(32)
_LOWERINGS: dict[str, Lowering] = {}
_FLOAT_TYPES = {"float32": ir.FloatType(), "float64": ir.DoubleType()}
_HALF_NAMES = ("float16", "bfloat16")


def lowering(name: str) -> Callable[[Lowering], Lowering]:
    """Say how the ufunc or primitive of this name is emitted."""
    return lambda function: _LOWERINGS.setdefault(name, function)


def register_dtype(dtype: Any) -> np.dtype[Any]:
    """Return the dtype in which elements of this one are computed."""
    dtype = np.dtype(dtype)
    return np.dtype(np.float32) if dtype.name in _HALF_NAMES else dtype


def element_type(dtype: Any, *, in_memory: bool = False) -> ir.Type:
    """Return a dtype's LLVM type. In memory a bool is a byte, and a 16-bit float is an integer."""
    dtype = np.dtype(dtype) if in_memory else register_dtype(dtype)
    return _FLOAT_TYPES.get(dtype.name) or ir.IntType(1 if dtype.kind == "b" and not in_memory else 8 * dtype.itemsize)


class _Splat(ir.FormattedConstant):
    """A constant vector, in text that does not grow with the number of lanes."""

    def __init__(self, vector_type: ir.VectorType, element: ir.Constant) -> None:
        self.type, self.constant = vector_type, f"splat ({element})"


class Lanes(NDArrayOperatorsMixin):
    """An LLVM value with a NumPy dtype. `constant` is the number in every lane, where that is known."""

    shape = ()
    half_bits: tuple[str, Lanes] | None = None  # the 16-bit float that these lanes were widened from

    def __init__(self, vectors: Vectors, value: ir.Value, dtype: Any, constant: Any = None) -> None:
        self.vectors = vectors
        self.value = value
        self.dtype = register_dtype(dtype)
        self.constant = constant

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **_: Any) -> Any:
        return _LOWERINGS[ufunc.__name__](*self.vectors.promote(operands))

    def __array_function__(self, function: Any, types: Any, operands: Sequence[Any], _: Any) -> Any:
        return _LOWERINGS[function.__name__](*operands)

    def apply_primitive(self, name: str, *operands: Any) -> Any:
        return _LOWERINGS[name](*operands)

    def __bool__(self) -> bool:
        raise TypeError("an expression cannot branch on a value; use np.where")

    def like(self, value: ir.Value) -> Lanes:
        return Lanes(self.vectors, value, self.dtype)

    def view(self, dtype: Any) -> Lanes:
        return Lanes(self.vectors, self.vectors.builder.bitcast(self.value, self.vectors.type(dtype)), dtype)

    def any(self) -> ir.Value:
        """Return an i1 that is set if any of these boolean lanes is."""
        builder, bits = self.vectors.builder, ir.IntType(self.vectors.count)
        return builder.icmp_unsigned("!=", builder.bitcast(self.value, bits), bits(0))


class Vectors:
    """Emits code for `count` elements at a time. With a count of 1 the values are plain LLVM scalars.

    With a `mask`, only the lanes that it marks are loaded, stored or able to fault.
    """

    def __init__(self, builder: ir.IRBuilder, count: int, mask: ir.Value | None = None) -> None:
        self.builder = builder
        self.count = count
        self.mask = mask
        self.faults: list[Lanes] = []

    def type(self, dtype: Any, *, in_memory: bool = False) -> ir.Type:
        element = element_type(dtype, in_memory=in_memory)
        return element if self.count == 1 else ir.VectorType(element, self.count)

    def first(self, count: Lanes) -> Vectors:
        """Return these vectors, masked to their first `count` lanes. `count` is one integer of at most 31 bits."""
        limit = self.splat(convert(count, np.int32).value, np.int32)
        # x86 takes a mask from sign bits, so a difference saves a comparison and a register inside a loop.
        beyond = Lanes(self, self.type(np.int32)(list(range(self.count))), np.int32) - limit
        return Vectors(self.builder, self.count, (beyond < 0).value)

    def wrap(self, value: ir.Value, dtype: Any) -> Lanes:
        number = value.constant if type(value) is ir.Constant else None
        return self.constant(number, dtype) if isinstance(number, int | float) else Lanes(self, value, dtype)

    def constant(self, number: Any, dtype: Any) -> Lanes:
        with np.errstate(over="ignore"):
            number = np.asarray(number).astype(dtype).item()
        value = ir.Constant(element_type(dtype), number)
        return Lanes(self, value if self.count == 1 else _Splat(self.type(dtype), value), dtype, number)

    def splat(self, scalar: ir.Value, dtype: Any) -> Lanes:
        if self.count == 1:
            return Lanes(self, scalar, dtype)
        first = self.builder.insert_element(self.type(dtype)(ir.Undefined), scalar, _I32(0))
        return Lanes(self, self.builder.shuffle_vector(first, first, ir.VectorType(_I32, self.count)(None)), dtype)

    def promote(self, operands: Sequence[Any]) -> list[Lanes]:
        """Return the operands in one dtype. Python's numbers and booleans take the dtype of the others."""
        dtype = np.result_type(*[x.dtype for x in operands if isinstance(x, Lanes)])
        return [convert(x, dtype) if isinstance(x, Lanes) else self.constant(x, dtype) for x in operands]

    def apply(self, op: str, attrs: Attrs, operands: Sequence[Lanes]) -> Lanes:
        definition = find_elementwise(op)
        attrs = definition.complete_attrs(attrs)
        result, (dtype,) = definition.expression(attrs)(operands), definition.ports(attrs).output_types
        return convert(result, dtype) if dtype in HALF_TYPES else result

    def fault(self) -> ir.Value | None:
        """Return an i1 that is set if an op emitted so far faulted, or None if none can."""
        if not self.faults:
            return None
        faulted = reduce(operator.or_, self.faults)
        return (faulted if self.mask is None else faulted & Lanes(self, self.mask, bool)).any()

    def load(self, address: ir.Value, dtype: Any) -> Lanes:
        """Load consecutive elements from a pointer. Lanes that the mask leaves out are zero."""
        stored, size = self.type(dtype, in_memory=True), np.dtype(dtype).itemsize
        address = self.pointer(address)
        if self.mask is None:
            value = self.builder.load(address, typ=stored, align=size)
        else:
            value = self.call(
                f"llvm.masked.load.{_suffix(stored)}.p0", stored, address, _I32(size), self.mask, stored(None)
            )
        if np.dtype(dtype).name in _HALF_NAMES:
            return _widen(Lanes(self, value, np.uint16), dtype)
        return Lanes(self, value, np.uint8) != 0 if np.dtype(dtype).kind == "b" else Lanes(self, value, dtype)

    def load_splat(self, address: ir.Value, dtype: Any) -> Lanes:
        return self.splat(Vectors(self.builder, 1).load(address, dtype).value, dtype)

    def store(self, x: Lanes, address: ir.Value, dtype: Any = None) -> None:
        """Store consecutive elements. `dtype` is that of the memory, which only a 16-bit float has to give."""
        if dtype is not None and np.dtype(dtype).name in _HALF_NAMES:
            x = _narrow(x, dtype)
        value = (convert(x, np.uint8) if x.dtype.kind == "b" else x).value
        address = self.pointer(address)
        if self.mask is None:
            self.builder.store(value, address, align=x.dtype.itemsize)
        else:
            name = f"llvm.masked.store.{_suffix(value.type)}.p0"
            self.call(name, ir.VoidType(), value, address, _I32(x.dtype.itemsize), self.mask)

    def prefetch(self, address: ir.Value) -> None:
        """Fetch a cache line into the L2 cache. Any address will do."""
        self.call("llvm.prefetch.p0", ir.VoidType(), self.pointer(address), _I32(0), _I32(2), _I32(1))

    def call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        """Call an intrinsic or a function of the C library."""
        module = self.builder.module
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(module.globals.get(name) or ir.Function(module, signature, name), arguments)

    def pointer(self, address: ir.Value) -> ir.Value:
        """Return an opaque pointer, from a pointer of any type or an i64."""
        if isinstance(address.type, ir.IntType):
            return self.builder.inttoptr(address, ir.PointerType())
        if not address.type.is_opaque:
            # llvmlite takes the two kinds of pointer to be equal, so it would skip a cast from one to the other.
            address = self.builder.gep(address, [_I32(0)], source_etype=ir.IntType(8))
            address.type = ir.PointerType()
        return address


def _suffix(type_: ir.Type) -> str:
    is_vector = isinstance(type_, ir.VectorType)
    return f"v{type_.count}{type_.element.intrinsic_name}" if is_vector else type_.intrinsic_name


def intrinsic(name: str, *operands: Any) -> Any:
    """Call one of LLVM's intrinsics whose operands and result have one type."""
    vectors = next(x.vectors for x in operands if isinstance(x, Lanes))
    values = vectors.promote(operands)
    type_ = values[0].value.type
    return values[0].like(vectors.call(f"llvm.{name}.{_suffix(type_)}", type_, *[x.value for x in values]))


def shuffle(a: Lanes, b: Lanes, picks: Sequence[int]) -> Any:
    """Return the lanes at these positions, counted through `a` and then `b`."""
    builder = a.vectors.builder
    if len(picks) == 1 and picks[0] < a.vectors.count:
        return Lanes(Vectors(builder, 1), builder.extract_element(a.value, _I32(picks[0])), a.dtype)
    value = builder.shuffle_vector(a.value, b.value, ir.VectorType(_I32, len(picks))(list(picks)))
    return Lanes(Vectors(builder, len(picks)), value, a.dtype)


def transposed(rows: list[Lanes]) -> list[Lanes]:
    """Return the transpose of a square whose side is a power of two."""
    side = len(rows)
    for bit in (1 << power for power in range(side.bit_length() - 1)):
        # Each round swaps one bit of the row's number with that bit of the column's.
        low = [side + lane - bit if lane & bit else lane for lane in range(side)]
        high = [side + lane if lane & bit else lane + bit for lane in range(side)]
        rows = [shuffle(rows[row & ~bit], rows[row | bit], high if row & bit else low) for row in range(side)]
    return rows


def _instruction(name: str, on_floats: str | None, on_signed: str | None, on_unsigned: str | None = None) -> None:
    def emit(*operands: Lanes) -> Lanes:
        x = operands[0]
        method = {"f": on_floats, "i": on_signed}.get(x.dtype.kind, on_unsigned or on_signed)
        if method is None:
            raise TypeError(f"{name} cannot be emitted for {x.dtype}")
        return x.like(getattr(x.vectors.builder, method)(*[operand.value for operand in operands]))

    _LOWERINGS[name] = emit


def _comparison(name: str, symbol: str) -> None:
    def emit(x: Lanes, y: Lanes) -> Lanes:
        builder = x.vectors.builder
        on_floats = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        compare = {"f": on_floats, "i": builder.icmp_signed}.get(x.dtype.kind, builder.icmp_unsigned)
        return Lanes(x.vectors, compare(symbol, x.value, y.value), bool)

    _LOWERINGS[name] = emit


_instruction("add", "fadd", "add")
_instruction("subtract", "fsub", "sub")
_instruction("multiply", "fmul", "mul")
_instruction("divide", "fdiv", None)
_instruction("bitwise_and", None, "and_")
_instruction("bitwise_or", None, "or_")
_instruction("bitwise_xor", None, "xor")
_instruction("left_shift", None, "shl")
_instruction("right_shift", None, "ashr", "lshr")
_comparison("equal", "==")
_comparison("not_equal", "!=")
_comparison("less", "<")
_comparison("less_equal", "<=")
_comparison("greater", ">")
_comparison("greater_equal", ">=")
_LOWERINGS.update(
    sqrt=lambda x: intrinsic("sqrt", x),
    floor=lambda x: intrinsic("floor", x),
    ceil=lambda x: intrinsic("ceil", x),
    trunc=lambda x: intrinsic("trunc", x),
    rint=lambda x: intrinsic("rint", x),
    copysign=lambda x, y: intrinsic("copysign", x, y),
    invert=lambda x: x ^ -1,
    negative=lambda x: x.like(x.vectors.builder.fneg(x.value)) if x.dtype.kind == "f" else 0 - x,
    maximum=lambda x, y: _extreme(x, y, operator.gt, operator.le),
    minimum=lambda x, y: _extreme(x, y, operator.lt, operator.ge),
    fail_if=lambda condition, message: condition.vectors.faults.append(condition),
)


@lowering("where")
def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    vectors = condition.vectors
    if_true, if_false = vectors.promote([if_true, if_false])
    return if_true.like(vectors.builder.select(condition.value, if_true.value, if_false.value))


@lowering("absolute")
def _absolute(x: Any) -> Lanes:
    return intrinsic("fabs", x) if x.dtype.kind == "f" else where(x < 0, -x, x)


def _extreme(x: Any, y: Any, beats: Callable[..., Any], loses_to: Callable[..., Any]) -> Lanes:
    """Return the maximum or the minimum. NaN wins, and of two zeros the second does."""
    if x.dtype.kind == "f" and y.constant is not None and y.constant == y.constant:
        return where(loses_to(x, y), y, x)
    chosen = where(beats(x, y), x, y)
    return where(x != x, x, chosen) if x.dtype.kind == "f" else chosen


@lowering("convert")
def convert(x: Lanes, dtype: Any) -> Any:
    """Convert as C does. Converting to a 16-bit float gives float32 lanes that are rounded to it."""
    source, target = x.dtype, np.dtype(dtype)
    if target.name in _HALF_NAMES:
        return _widen(_narrow(convert(x, np.float32), target), target)
    if source == target:
        return x
    grows = target.itemsize > source.itemsize or source.kind == "b"
    if source.kind == target.kind == "f":
        method = "fpext" if grows else "fptrunc"
    elif source.kind == "f":
        method = "fptosi" if target.kind == "i" else "fptoui"
    elif target.kind == "f":
        method = "sitofp" if source.kind == "i" else "uitofp"
    else:
        method = ("sext" if source.kind == "i" else "zext") if grows else "trunc"
    return Lanes(x.vectors, getattr(x.vectors.builder, method)(x.value, x.vectors.type(target)), target)


def _converts_float16() -> bool:
    """Return whether the CPU has instructions for it. Otherwise LLVM would call a library that is not linked."""
    return host().has("f16c") or not host().triple.startswith("x86")


def _float16_type(vectors: Vectors) -> ir.Type:
    return ir.HalfType() if vectors.count == 1 else ir.VectorType(ir.HalfType(), vectors.count)


def _widen(bits: Lanes, dtype: Any) -> Any:
    """Return the float32 values of a 16-bit float's bits. Narrowing them again costs nothing."""
    wide = _decode(bits, dtype)
    wide.half_bits = np.dtype(dtype).name, bits
    return wide


def _decode(bits: Lanes, dtype: Any) -> Any:
    vectors, builder, wide = bits.vectors, bits.vectors.builder, convert(bits, np.uint32)
    if np.dtype(dtype).name == "bfloat16":
        return (wide << 16).view(np.float32)
    if _converts_float16():
        halves = builder.bitcast(bits.value, _float16_type(vectors))
        return Lanes(vectors, builder.fpext(halves, vectors.type(np.float32)), np.float32)
    size = wide & 0x7FFF
    normal = (size << 13) + where(size >= 0x7C00, vectors.constant(224 << 23, np.uint32), 112 << 23)
    subnormal = convert(size.view(np.int32), np.float32) * 2.0**-24
    return (where(size < 0x400, subnormal.view(np.uint32), normal) | (wide & 0x8000) << 16).view(np.float32)


def _narrow(x: Any, dtype: Any) -> Any:
    """Return the bits of float32 values that are rounded to a 16-bit float."""
    if x.half_bits and x.half_bits[0] == np.dtype(dtype).name:
        return x.half_bits[1]
    vectors, builder, bits = x.vectors, x.vectors.builder, x.view(np.uint32)
    if np.dtype(dtype).name == "bfloat16":
        return convert(where(x != x, bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1)) >> 16, np.uint16)
    if _converts_float16():
        # LLVM may merge this with a conversion from float64, into a call of a function that no process need have.
        halves = builder.fptrunc(intrinsic("arithmetic.fence", x).value, _float16_type(vectors))
        return Lanes(vectors, builder.bitcast(halves, vectors.type(np.uint16)), np.uint16)
    size = bits & 0x7FFFFFFF
    normal = np.minimum((size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13, 0x7C00)
    subnormal = (np.abs(x) + 0.5).view(np.uint32) - (126 << 23)  # the sum's last place is float16's least step
    rounded = where(x != x, 0x7E00, where(size < 113 << 23, subnormal, normal))
    return convert(rounded | bits >> 16 & 0x8000, np.uint16)
