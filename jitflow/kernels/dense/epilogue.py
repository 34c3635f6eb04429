"""What the drivers know of an epilogue. Its operands are a node's inputs after the first two."""

from __future__ import annotations

from jitflow.native.calls import Call, input_of
from jitflow.native.language import Struct, inlined
from jitflow.native.primitives import words
from jitflow.native.values import Value

FIRST_OPERAND = 2


class Epilogue(Struct):
    """Part of a kernel's params. All are 0 if there is no epilogue."""

    apply: int  # see codegen.dense.epilogue.epilogue_pass
    tiles: int  # a micro-kernel that applies it in registers, or 0
    by_row: int  # these have a bit for each input that varies that way
    by_column: int


@inlined
def find_operands(call: int, addresses: int) -> None:
    """List the address of each operand's elements.

    A worker that went by the handles would wait for cache lines that the calling thread has just written.
    """
    for index in range(FIRST_OPERAND, Call(call).input_count):
        words(addresses)[index - FIRST_OPERAND] = Value(input_of(call, index)).data


@inlined
def operands_fit(call: int, epilogue: Epilogue, result: int) -> bool:
    """Return whether each operand has as many elements as the result needs of it."""
    columns, fit = Value(result).dims[Value(result).rank - 1], True
    for index in range(FIRST_OPERAND, Call(call).input_count):
        rows = Value(result).size // max(columns, 1) if epilogue.by_row >> index & 1 else 1
        fit &= Value(input_of(call, index)).size == rows * (columns if epilogue.by_column >> index & 1 else 1)
    return fit


@inlined
def takes_column_as_row(epilogue: Epilogue) -> bool:
    """Return whether a result with one column may be computed as one row."""
    return epilogue.by_row == epilogue.by_column
