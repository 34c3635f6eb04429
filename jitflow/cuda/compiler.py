"""Turns a kernel's source into machine code with numba.cuda. Only the compiling processes import it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from cuda.core import Linker, LinkerOptions, ObjectCode
from llvmlite import ir
from numba import cuda
from numba.cuda import types
from numba.cuda.extending import intrinsic

from jitflow.cuda.kernel import BLOCK_THREADS, FUNCTIONS, HALF_NAMES, VECTOR_LANES
from jitflow.ops.maths.elementwise import NATIVE_TYPES

_SHARED_SPACE = 3
_VECTOR_BYTES = 4 * VECTOR_LANES
_device_function = cuda.jit(device=True, inline="always")  # compiled apart, one would ask a GPU for its kind


def compiled(source: str, buffers: tuple[str, ...], size_count: int, capability: tuple[int, int], _: str) -> bytes:
    """Return the PTX, a zero byte, and the cubin. A driver that is older than the compiler can load only the latter."""
    exec(source, scope := {**_NAMES, "__name__": __name__})
    signature = types.void(*(types.CPointer(_element(name)) for name in buffers), *[types.int64] * size_count)
    ptx = cuda.compile_ptx(scope["kernel"], signature, cc=capability)[0].encode().rstrip(b"\0")
    options = LinkerOptions(arch="sm_{}{}".format(*capability))
    return ptx + b"\0" + bytes(Linker(ObjectCode.from_ptx(ptx), options=options).link("cubin").code)


def _vector_at(builder: ir.IRBuilder, buffer: ir.Value, index: ir.Value) -> ir.Value:
    return builder.bitcast(builder.gep(buffer, [index]), ir.VectorType(buffer.type.pointee, VECTOR_LANES).as_pointer())


@intrinsic
def _load_vector(_: Any, buffer: Any, index: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        vector = builder.load(_vector_at(builder, *arguments), align=_VECTOR_BYTES)
        lanes = [builder.extract_element(vector, ir.IntType(32)(lane)) for lane in range(VECTOR_LANES)]
        return context.make_tuple(builder, signature.return_type, lanes)

    return types.UniTuple(buffer.dtype, VECTOR_LANES)(buffer, types.int64), emit


@intrinsic
def _store_vector(_: Any, buffer: Any, index: Any, values: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        address = _vector_at(builder, *arguments[:2])
        vector = address.type.pointee(ir.Undefined)
        for lane in range(VECTOR_LANES):
            vector = builder.insert_element(vector, builder.extract_value(arguments[2], lane), ir.IntType(32)(lane))
        builder.store(vector, address, align=_VECTOR_BYTES)

    return types.void(buffer, types.int64, types.UniTuple(buffer.dtype, VECTOR_LANES)), emit


def _shared_array(element: Any) -> Any:
    """Return a function that gives a pointer. Numba's own arrays would leave their descriptors in local memory."""

    @intrinsic
    def allocate(_: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
            kind = ir.ArrayType(context.get_data_type(element), BLOCK_THREADS)
            array = ir.GlobalVariable(builder.module, kind, f"shared_{element}", addrspace=_SHARED_SPACE)
            array.linkage, array.initializer, array.align = "internal", kind(ir.Undefined), _VECTOR_BYTES
            return builder.addrspacecast(array, kind.element.as_pointer())

        return types.CPointer(element)(), emit

    return allocate


def _element(name: str) -> Any:
    return getattr(types, "uint16" if name in HALF_NAMES else name.replace("bool", "uint8"))


def _instruction(text: str, constraints: str, result: Any, operand: Any) -> Any:
    @intrinsic
    def convert(_: Any, x: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
            kind = ir.FunctionType(context.get_value_type(result), [arguments[0].type])
            return builder.call(ir.InlineAsm(kind, text, constraints), arguments)

        return result(operand), emit

    return convert


_to_float16 = _instruction("cvt.rn.f16.f32 $0, $1;", "=h,f", types.uint16, types.float32)
_from_float16 = _instruction("cvt.f32.f16 $0, $1;", "=f,h", types.float32, types.uint16)


@_device_function
def _to_bfloat16(x: Any) -> Any:
    """Round to the nearest, and to even on a tie. GPUs before Ampere have no instruction for it."""
    bits = np.uint32(cuda.libdevice.float_as_int(np.float32(x)))
    return np.uint16(0x7FC0 if x != x else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)


@_device_function
def _from_bfloat16(bits: Any) -> Any:
    return cuda.libdevice.int_as_float(np.int32(np.uint32(bits) << 16))


_NAMES: dict[str, Any] = {
    **{name: getattr(math, name.replace("arc", "a").replace("power", "pow"), None) for name in FUNCTIONS},
    **{f"as_{dtype.dtype.name}": dtype.dtype.type for dtype in NATIVE_TYPES},
    **{f"new_shared_{dtype.dtype}": _shared_array(_element(dtype.dtype.name)) for dtype in NATIVE_TYPES},
    "cuda": cuda,
    "inf": math.inf,
    "nan": math.nan,
    "rint": cuda.libdevice.rint,
    "quotient": _device_function(lambda x, y: np.int64(np.uint64(x) // np.uint64(y))),
    "load_vector": _load_vector,
    "store_vector": _store_vector,
    "to_float16": _to_float16,
    "from_float16": _from_float16,
    "as_float16": _device_function(lambda x: _from_float16(_to_float16(np.float32(x)))),
    "to_bfloat16": _to_bfloat16,
    "from_bfloat16": _from_bfloat16,
    "as_bfloat16": _device_function(lambda x: _from_bfloat16(_to_bfloat16(x))),
    # NVIDIA's compilers would merge a plain product with the sum that follows it, and round only once.
    "multiply_float32": cuda.libdevice.fmul_rn,
    "multiply_float64": cuda.libdevice.dmul_rn,
}
