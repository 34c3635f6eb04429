"""The functions of `jf.elementwise` as lines of a kernel. A kernel cannot report a fault, so there must be none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitflow.codegen.scalars.translator import NotCompilable, emit_function
from jitflow.dtypes import Array
from jitflow.ops.maths.primitives import Scalar
from jitflow.ops.maths.snapshot import Snapshot

_INDENT = "    "
_LONGEST_TABLE = 32


class NotOnGpu(Exception):
    """The expression may fail, as an integer division does, or needs a primitive that has no CUDA form."""


def call_function(function: Snapshot, operands: Sequence[Scalar], dtype: np.dtype[Any]) -> Scalar:
    """Add the function's lines to those of `operands`, which are Symbols, and return its result."""
    target = _KernelTarget(operands[0])
    try:
        result = emit_function(target, function.for_compiling(), operands, dtype)
    except NotCompilable as error:
        raise NotOnGpu(str(error)) from None
    target.finish()
    return result.get()


@dataclass(frozen=True)
class _Variable:
    like: Scalar
    name: str
    dtype: np.dtype[Any]

    def get(self) -> Scalar:
        return self.like.writer.assigned(self.name, self.dtype)

    def set(self, value: Scalar) -> None:
        self.like.writer.lines.append(f"{self.name} = {value.name}")


class _KernelTarget:
    """A `Target` whose blocks are the cases of a state machine, since Python has no jumps."""

    def __init__(self, like: Scalar) -> None:
        self._like, self._lines, self._first = like, like.writer.lines, len(like.writer.lines)
        self._state = f"block{self._first}"
        self._declarations = [f"{self._state} = 0"]
        self._heads = {self._first: 0}  # the block that begins at each line
        self._blocks = 0

    def constant(self, number: Any, dtype: Any) -> Scalar:
        return self._like.writer.literal(number, np.dtype(dtype))

    def variable(self, dtype: Any) -> _Variable:
        name = f"{self._state}_{len(self._declarations)}"
        self._declarations.append(f"{name} = as_{dtype.name}(0)")
        return _Variable(self._like, name, dtype)

    def new_block(self) -> int:
        self._blocks += 1
        return self._blocks

    def enter(self, block: int) -> None:
        self._heads[len(self._lines)] = block

    def jump(self, block: int) -> None:
        self._lines.append(f"{self._state} = {block}")

    def branch(self, condition: Scalar, if_true: int, if_false: int) -> None:
        self._lines.append(f"{self._state} = {if_true} if {condition.name} else {if_false}")

    def fail_if(self, condition: Scalar) -> None:
        raise NotOnGpu("the function may raise")

    def has_failed(self) -> Scalar:
        return self.constant(False, bool)

    def call_library(self, name: str, *operands: Scalar) -> Scalar:
        is_inverse = name.removesuffix("2").removesuffix("h") in ("asin", "acos", "atan")
        return self._like.apply_primitive(f"arc{name[1:]}" if is_inverse else name.replace("pow", "power"), *operands)

    def look_up(self, table: Array, index: Scalar) -> Scalar:
        """Read a constant table. A loop over a few constants is the only look-up that cannot fault."""
        items, found = table.ravel(), self.constant(0, table.dtype)
        if len(items) > _LONGEST_TABLE:
            raise NotOnGpu("the table is too long")
        for place, item in enumerate(items):
            found = np.where(index == place, self.constant(item, table.dtype), found)
        return found

    def finish(self) -> None:
        """Put the blocks into a loop, which ends at the one that has just been entered."""
        body = []
        for number, line in enumerate(self._lines[self._first :], self._first):
            if number in self._heads:
                body.append(f"{_INDENT}if {self._state} == {self._heads[number]}:")
            body.append(2 * _INDENT + line)
        head = f"while {self._state} != {self._heads[len(self._lines)]}:"
        self._lines[self._first :] = [*self._declarations, head, *body]
