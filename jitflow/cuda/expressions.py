"""Renders the IR's scalar steps as lines of Python for numba.cuda, by running their ops' expressions on symbols."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from jitflow.cuda.detection import IS_SIMULATED
from jitflow.cuda.kernel import BLOCK_THREADS, FUNCTIONS, HALF_NAMES, Kernel
from jitflow.cuda.user_functions import NotOnGpu, call_function
from jitflow.ir.expressions import Apply, Literal, Reduce
from jitflow.ops.maths.elementwise import STORED_TYPES, find_elementwise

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


class KernelWriter:
    """The source of a kernel, as it is written. Its parameters are the named buffers, and then the `sizes`.

    Each of those lists begins with one more, for the queue's guard.
    """

    def __init__(self, buffers: Mapping[str, np.dtype[Any]]) -> None:
        self.lines: list[str] = []
        self.sizes: list[Any] = []
        self._buffers = buffers
        self._shared: dict[str, str] = {}

    def kernel(self) -> Kernel:
        parameters = ["guard", *self._buffers, "is_guarded", *(f"n{number}" for number in range(len(self.sizes)))]
        head = [
            f"def kernel({', '.join(parameters)}):",
            *self._shared.values(),
            "if is_guarded and not guard[0]: return",
        ]
        types = ("bool", *(dtype.name for dtype in self._buffers.values()))
        return Kernel("\n    ".join(head + self.lines), types, len(self.sizes) + 1)

    def load(self, buffer: str, index: str) -> Symbol:
        dtype, element = self._buffers[buffer], f"{buffer}[{index}]"
        return self.assigned(f"from_{dtype.name}({element})" if dtype.name in HALF_NAMES else element, dtype)

    def store(self, buffer: str, index: str, value: Symbol) -> None:
        name = self._buffers[buffer].name
        self.add(f"{buffer}[{index}] = {f'to_{name}({value.name})' if name in HALF_NAMES else value.name}")

    @contextmanager
    def grid_loop(self, count: int) -> Iterator[None]:
        """Write a loop in which the grid's threads share each `index` below `count`."""
        self.add("index = as_int64(cuda.grid(1))")
        with self.block(f"while index < {self.size(count)}"):
            yield
            self.add("index += cuda.gridsize(1)")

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
        made = f"cuda.shared.array({BLOCK_THREADS}, as_{dtype})" if IS_SIMULATED else f"new_shared_{dtype}()"
        self._shared[dtype.name] = f"shared_{dtype} = {made}"
        return f"shared_{dtype}"

    def literal(self, number: Any, dtype: np.dtype[Any]) -> Symbol:
        with np.errstate(over="ignore"):
            return Symbol(self, f"as_{dtype.name}({np.asarray(number).astype(dtype).item()!r})", dtype)

    def assigned(self, text: str, dtype: np.dtype[Any]) -> Symbol:
        self.add(f"v{len(self.lines)} = as_{dtype.name}({text})")
        return Symbol(self, f"v{len(self.lines) - 1}", dtype)

    def run_step(self, step: Apply | Literal, earlier: Mapping[int, Symbol]) -> Symbol:
        """Return a step's value. A step may have a function in place of an op."""
        if isinstance(step, Literal):
            return self.literal(step.number, step.dtype.dtype)
        attrs, operands = dict(step.attrs), [earlier[number] for number in step.operands]
        if callable(step.op):
            return step.op(*operands, **attrs)
        definition = find_elementwise(step.op)
        widened = [x._converted(np.dtype(np.float32)) if x.dtype.name in HALF_NAMES else x for x in operands]
        result, (dtype,) = definition.expression(attrs)(widened), definition.ports(attrs).output_types
        return result._converted(dtype.dtype) if dtype.dtype.name in HALF_NAMES else result


def can_render(steps: Iterable[object]) -> bool:
    """Return whether every op among these steps has a CUDA form."""
    writer, steps = KernelWriter({}), list(steps)
    if any(isinstance(step, Reduce) and step.dtype.dtype.name in HALF_NAMES for step in steps):
        return False
    try:
        for step in (step for step in steps if isinstance(step, Apply)):
            ports = find_elementwise(step.op).ports(dict(step.attrs))
            if not STORED_TYPES.issuperset(ports.input_types + ports.output_types):
                return False
            operands = [Symbol(writer, "x", dtype.dtype) for dtype in ports.input_types]
            writer.run_step(step._replace(operands=tuple(range(len(operands)))), dict(enumerate(operands)))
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
        if name not in _FORMS and name not in _COMPARISONS and name not in FUNCTIONS:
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
