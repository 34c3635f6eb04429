"""Finds and checks the inputs that a product or a convolution applies to its sums. See `ops.neural.biased`."""

from __future__ import annotations

from jitflow.kernels.arguments import is_vector
from jitflow.native.calls import input_of
from jitflow.native.language import Struct, inlined
from jitflow.native.values import Value


class Epilogue(Struct):
    """Part of a kernel's params."""

    low: float
    high: float
    start: int  # these three are positions among the inputs, or 0
    bias: int
    table: int
    table_rows: int


@inlined
def data_of(call: int, position: int) -> int:
    """Return the address of an optional input's elements, or 0."""
    return Value(input_of(call, position)).data if position else 0


@inlined
def table_fits(call: int, epilogue: Epilogue, channels: int) -> bool:
    table = Value(input_of(call, epilogue.table))
    return not epilogue.table or (
        table.rank == 2 and table.dims[0] == epilogue.table_rows and table.dims[1] == channels
    )


@inlined
def fits_channels(call: int, epilogue: Epilogue, channels: int) -> bool:
    """Return whether the bias and the table have one entry for each channel, and the sums start from zero."""
    bias_fits = not epilogue.bias or is_vector(input_of(call, epilogue.bias), channels)
    return bias_fits and not epilogue.start and table_fits(call, epilogue, channels)
