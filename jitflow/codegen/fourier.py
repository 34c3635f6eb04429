"""The Fourier transform of several real frames at once, one in each lane of a vector of float64.

A frame's even and odd samples are the two parts of a complex sequence of half its length. That is transformed in place
by decimation in frequency, which leaves it in bit-reversed order, and the frame's spectrum is then untangled from it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from jitflow.codegen.maths import Vectors
from jitflow.codegen.maths.loops import Elements, Index, counted, index_of
from jitflow.codegen.memory import I64, begin_entry
from jitflow.ops.maths.primitives import Scalar, convert

_STAGES_A_PASS = 2  # each pass over memory does this many in registers


@dataclass(frozen=True)
class _Complex:
    real: Scalar
    imag: Scalar

    def __add__(self, other: _Complex) -> _Complex:
        return _Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: _Complex) -> _Complex:
        return _Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: _Complex) -> _Complex:
        return _Complex(
            self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real
        )


class _Transform:
    def __init__(self, half: int, lanes: int) -> None:
        self.builder = builder = begin_entry(3)
        self.half, self.lanes, self.vectors = half, lanes, Vectors(builder, lanes)
        points, twiddles, spectra = builder.function.args
        self.points, self.twiddles = (Elements.at(builder, address, np.float64) for address in (points, twiddles))
        self.spectra = Elements.at(builder, spectra, np.float32)

    def point(self, place: Index) -> _Complex:
        return _Complex(*(self.points.load(self.vectors, (2 * place + part) * self.lanes) for part in (0, 1)))

    def twiddle(self, turn: Index) -> _Complex:
        parts = (self.twiddles.after(2 * turn + part).pointer for part in (0, 1))
        return _Complex(*(self.vectors.load_splat(part, np.float64) for part in parts))

    def emit_pass(self, size: int, radix: int) -> None:
        """Cut each sequence of `size` points into `radix` shorter ones."""
        gap = size // radix
        with counted(self.builder, 0, self.half, size) as start, counted(self.builder, 0, gap) as offset:
            places = [start + offset + part * gap for part in range(radix)]
            points, reach = list(map(self.point, places)), radix // 2
            while reach:
                for part in (part for part in range(radix) if not part & reach):
                    a, b = points[part], points[part + reach]
                    turn = (offset + part % reach * gap) * (self.half // (reach * gap))
                    points[part], points[part + reach] = a + b, (a - b) * self.twiddle(turn)
                reach //= 2
            for place, point in zip(places, points, strict=True):
                self.points.store(point.real, 2 * place * self.lanes)
                self.points.store(point.imag, (2 * place + 1) * self.lanes)

    def frequency(self, bin_: Index) -> _Complex:
        """Return one of the complex sequence's bins, which repeat."""
        reversed_bits = self.builder.bitreverse((bin_ & self.half - 1).value)
        place = self.builder.lshr(reversed_bits, I64(min(65 - self.half.bit_length(), 63)))
        return self.point(index_of(self.builder, place))

    def emit_untangling(self, form: str) -> None:
        with counted(self.builder, 0, self.half + 1) as bin_:
            a, b = self.frequency(bin_), self.frequency(self.half - bin_)
            even, odd = _Complex(a.real + b.real, a.imag - b.imag), _Complex(a.imag + b.imag, b.real - a.real)
            twice = even + odd * self.twiddle(bin_)
            real, imag = 0.5 * twice.real, 0.5 * twice.imag
            parts = [real, imag] if form == "complex" else [real * real + imag * imag]
            for number, part in enumerate(parts):
                single = convert(part, np.dtype(np.float32))
                self.spectra.store(
                    np.sqrt(single) if form == "magnitude" else single, (len(parts) * bin_ + number) * self.lanes
                )


def transform_frames(length: int, lanes: int, form: str) -> ir.Module:
    """Build `entry(frames, twiddles, spectra)`. It overwrites the frames, and the lanes are the last axis of both.

    `length` is a power of two, the twiddles are `exp(-2j * pi * k / length)` for `k` up to half of it, and `form` is
    "complex", "power" or "magnitude".
    """
    transform = _Transform(length // 2, lanes)
    size = transform.half
    while size > 1:
        radix = min(1 << _STAGES_A_PASS, size)
        transform.emit_pass(size, radix)
        size //= radix
    transform.emit_untangling(form)
    transform.builder.ret(I64(0))
    return transform.builder.module
