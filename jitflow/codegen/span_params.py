"""The parameters that the emitted kernel of a `Formula` shares with the routine that lines up its operands."""

from __future__ import annotations

from jitflow.native.language import Struct


class SpanParams(Struct):
    run_on_arrays: int  # the address of that routine
    layout: int
    dtype: int  # of the result, as is the itemsize
    itemsize: int
    cost: int
    may_fault: int
    quick_size: int  # fewer elements than this are not worth sharing among threads
