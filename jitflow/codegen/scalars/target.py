"""What the translator needs of a code generator, beside values that take NumPy's operators."""

from __future__ import annotations

from typing import Any, Protocol

from jitflow.dtypes import Array
from jitflow.ops.maths.primitives import Scalar

Block = Any


class Variable(Protocol):
    def get(self) -> Scalar: ...
    def set(self, value: Scalar) -> None: ...


class Target(Protocol):
    """Emits basic blocks, one at a time. Each ends in a jump or a branch."""

    def constant(self, number: Any, dtype: Any) -> Scalar: ...
    def variable(self, dtype: Any) -> Variable: ...
    def new_block(self) -> Block: ...
    def enter(self, block: Block) -> None: ...
    def jump(self, block: Block) -> None: ...
    def branch(self, condition: Scalar, if_true: Block, if_false: Block) -> None: ...

    def fail_if(self, condition: Scalar) -> None:
        """Note a fault. The code goes on, so what follows must be safe for any value."""

    def has_failed(self) -> Scalar: ...

    def call_library(self, name: str, *operands: Scalar) -> Scalar:
        """Call a function of C's maths library, on floats of one dtype."""

    def look_up(self, table: Array, index: Scalar) -> Scalar:
        """Read a constant array at a flat index, which is in range."""
