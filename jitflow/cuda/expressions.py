"""Renders the IR's scalar steps as lines of Python for numba.cuda, by running their ops' expressions on symbols."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from numba import cuda
from numpy.lib.mixins import NDArrayOperatorsMixin

from jitflow.cuda.detection import IS_SIMULATED
from jitflow.cuda.kernel import BLOCK_THREADS, Kernel, device_function
from jitflow.cuda.user_functions import NotOnGpu, call_function
from jitflow.ir.expressions import Apply, Literal, ScalarOp
from jitflow.ops.maths import special
from jitflow.ops.maths.elementwise import NATIVE_TYPES, find_elementwise

_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_FORMS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "absolute": "abs({})",
    "bitwise_and": "{} & {}",
    "bitwise_or": "{} | {}",
    "bitwise_xor": "{} ^ {}",
    "invert": "~{}",
    "left_shift": "{} << {}",
    "right_shift": "{} >> {}",
    # NaN wins, and of two zeros the second does.
    "maximum": "{0} if {0} > {1} or {0} != {0} else {1}",
    "minimum": "{0} if {0} < {1} or {0} != {0} else {1}",
}
_CIRCULAR = [f"{arc}{name}{h}" for name in ("sin", "cos", "tan") for arc in ("", "arc") for h in ("", "h")]
_ROUNDING = ["floor", "ceil", "trunc", "rint", "fmod", "copysign"]
_FUNCTIONS = ["sqrt", "power", "exp", "expm1", "log", "log1p", "erf", "erfc", "lgamma", "arctan2"]
_FUNCTIONS += _CIRCULAR + _ROUNDING


def _function_named(name: str) -> Any:
    if IS_SIMULATED:
        # Python's `math` raises where a GPU gives NaN or an infinity, and `np.power` is not always C's `pow`.
        return getattr(np, name.replace("power", "float_power"), None) or getattr(special, name)
    return cuda.libdevice.rint if name == "rint" else getattr(math, name.replace("arc", "a").replace("power", "pow"))


# All that the lines refer to.
NAMES: dict[str, Any] = {
    "cuda": cuda,
    "quotient": device_function(lambda x, y: np.int64(np.uint64(x) // np.uint64(y))),
    "inf": math.inf,
    "nan": math.nan,
    **{f"as_{dtype.dtype.name}": dtype.dtype.type for dtype in NATIVE_TYPES},
    **{name: _function_named(name) for name in _FUNCTIONS},
    # NVIDIA's compilers would merge a plain product with the sum that follows it, and round only once.
    "multiply_float32": np.multiply if IS_SIMULATED else cuda.libdevice.fmul_rn,
    "multiply_float64": np.multiply if IS_SIMULATED else cuda.libdevice.dmul_rn,
}


class KernelWriter:
    """The source of a kernel, as it is written. Its parameters are the named buffers, and then the `sizes`."""

    def __init__(self, buffers: Sequence[str] = ()) -> None:
        self.lines: list[str] = []
        self.sizes: list[Any] = []
        self._buffers = buffers
        self._shared: dict[str, str] = {}

    def kernel(self) -> Kernel:
        parameters = [*self._buffers, *(f"n{number}" for number in range(len(self.sizes)))]
        return _kernel("\n    ".join([f"def fused({', '.join(parameters)}):", *self._shared.values(), *self.lines]))

    def add(self, *lines: str) -> None:
        self.lines += lines

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.add(f"{head}:")
        first = len(self.lines)
        yield
        self.lines[first:] = [f"    {line}" for line in self.lines[first:]]

    def size(self, value: Any) -> str:
        """Return the name of a new parameter that has this value."""
        self.sizes.append(value)
        return f"n{len(self.sizes) - 1}"

    def shared_array(self, dtype: np.dtype[Any]) -> str:
        """Return the name of an array with an element for each thread of the block."""
        self._shared[name := f"shared_{dtype}"] = f"shared_{dtype} = cuda.shared.array({BLOCK_THREADS}, as_{dtype})"
        return name

    def literal(self, number: Any, dtype: np.dtype[Any]) -> Symbol:
        with np.errstate(over="ignore"):
            return Symbol(self, f"as_{dtype.name}({np.asarray(number).astype(dtype).item()!r})", dtype)

    def assigned(self, text: str, dtype: np.dtype[Any]) -> Symbol:
        self.add(f"v{len(self.lines)} = as_{dtype.name}({text})")
        return Symbol(self, f"v{len(self.lines) - 1}", dtype)

    def run_step(self, step: ScalarOp, earlier: Mapping[int, Symbol], read: Callable[[Any], Symbol]) -> Symbol:
        """Return a step's value. `read` gives that of a `Read`. A step may have a function in place of an op."""
        if not isinstance(step, Apply):
            return self.literal(step.number, step.dtype.dtype) if isinstance(step, Literal) else read(step)
        attrs, operands = dict(step.attrs), [earlier[number] for number in step.operands]
        if callable(step.op):
            return step.op(*operands, **attrs)
        return find_elementwise(step.op).expression(attrs)(operands)


@lru_cache(maxsize=4096)
def _kernel(source: str) -> Kernel:
    exec(source, scope := {**NAMES, "__name__": __name__})
    return Kernel(scope["fused"])


def can_render(steps: Iterable[object]) -> bool:
    """Return whether every op among these steps has a CUDA form."""
    writer = KernelWriter()
    try:
        for step in (step for step in steps if isinstance(step, Apply)):
            ports = find_elementwise(step.op).ports(dict(step.attrs))
            if not NATIVE_TYPES.issuperset(ports.input_types + ports.output_types):
                return False
            operands = [Symbol(writer, "x", dtype.dtype) for dtype in ports.input_types]
            find_elementwise(step.op).expression(dict(step.attrs))(operands)
    except NotOnGpu:
        return False
    return True


class Symbol(NDArrayOperatorsMixin):
    """A variable in a kernel's source. Each is cast to its dtype, since Numba would widen it."""

    shape = ()

    def __init__(self, writer: KernelWriter, name: str, dtype: np.dtype[Any]) -> None:
        self.writer, self.name, self.dtype = writer, name, dtype

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **_: Any) -> Symbol:
        return self._applied(ufunc.__name__, operands)

    def __array_function__(self, function: Any, types: Any, operands: Sequence[Any], _: Any) -> Symbol:
        if function is not np.where:
            raise NotOnGpu(function.__name__)
        dtype, (if_true, if_false) = self._promoted(operands[1:])
        return self.writer.assigned(f"{if_true} if {operands[0].name} else {if_false}", dtype)

    def apply_primitive(self, name: str, *operands: Any) -> Any:
        if name == "call_for_each":
            return call_function(operands[2], [self, *operands[1]], operands[3])
        return self._converted(np.dtype(operands[1])) if name == "convert" else self._applied(name, operands)

    def view(self, dtype: Any) -> Symbol:
        raise NotOnGpu("view")

    def __bool__(self) -> bool:
        raise TypeError("an expression cannot branch on a value; use np.where")

    def _applied(self, name: str, operands: Sequence[Any]) -> Symbol:
        if name not in _FORMS and name not in _COMPARISONS and name not in _FUNCTIONS:
            raise NotOnGpu(name)
        dtype, texts = self._promoted(operands)
        if name in _COMPARISONS:
            return self.writer.assigned(f" {_COMPARISONS[name]} ".join(texts), np.dtype(bool))
        if name in ("add", "subtract") and dtype == np.int64:  # Numba lets LLVM assume that these never wrap round
            texts = [f"as_uint64({text})" for text in texts]
        if name == "multiply" and dtype.kind == "f":
            return self.writer.assigned(f"multiply_{dtype.name}({', '.join(texts)})", dtype)
        if name == "invert" and dtype.kind == "b":
            return self.writer.assigned(f"not {texts[0]}", dtype)
        return self.writer.assigned(
            _FORMS[name].format(*texts) if name in _FORMS else f"{name}({', '.join(texts)})", dtype
        )

    def _promoted(self, operands: Sequence[Any]) -> tuple[np.dtype[Any], list[str]]:
        """Return the operands' common dtype and their text. Python's numbers take the dtype of the others."""
        dtype = np.result_type(*[x.dtype for x in operands if isinstance(x, Symbol)])
        symbols = [x._converted(dtype) if isinstance(x, Symbol) else self.writer.literal(x, dtype) for x in operands]
        return dtype, [x.name for x in symbols]

    def _converted(self, dtype: np.dtype[Any]) -> Symbol:
        return self if dtype == self.dtype else self.writer.assigned(self.name, dtype)
