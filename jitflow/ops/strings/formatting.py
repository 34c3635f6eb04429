"""Tensors as the text that `tf.strings.format` and `tf.print` show."""

from __future__ import annotations

import math
import re

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.definition import op
from jitflow.ops.static import scalar_shape
from jitflow.ops.strings.elements import encoded

_ESCAPED = re.compile(rb"""[\0-\x1f\x7f"'\\]""")
_ESCAPES = {b"\n": rb"\n", b"\r": rb"\r", b"\t": rb"\t", b'"': rb"\"", b"'": rb"\'", b"\\": rb"\\"}


def _element_text(x: Array) -> bytes:
    """Return a scalar's text. A string gets C's escapes, and keeps the bytes that are not ASCII."""
    item = x.item()
    if isinstance(item, bytes):
        return b'"%s"' % _ESCAPED.sub(lambda match: _ESCAPES.get(match[0], b"\\%03o" % match[0][0]), item)
    if isinstance(item, int):
        return b"%d" % item
    if math.isnan(item):
        return b"-nan" if math.copysign(1, item) < 0 else b"nan"
    short, full = (b"%.15g", b"%.17g") if x.itemsize == 8 else (b"%.6g", b"%.9g")
    wide = np.float64 if x.itemsize == 8 else np.float32
    return short % item if wide(float(short % item)) == item else full % item


def _summary(x: Array, most: int) -> bytes:
    """Return an array's text, with at most that many entries from each end of each axis, or all if it is negative."""
    edge = x.size if most < 0 else min(most, x.size)
    if x.dtype.kind == "c":  # TensorFlow shows only how many there are
        marks = b" ".join([b"?"] * edge) + b"..." * (edge < x.size)
        return b"[%s]" % marks if x.ndim else marks
    if x.dtype == bool and not edge:
        return b""  # as in TensorFlow

    def text(part: Array) -> bytes:
        if part.ndim == 0:
            return _element_text(part)
        gap = b"\n" * (part.ndim - 1) + b" " * (x.ndim - part.ndim + 1 if part.ndim > 1 else 1)
        head = gap.join(text(part[row, ...]) for row in range(min(edge, len(part))))
        tail = [text(part[row, ...]) for row in range(max(edge, len(part) - edge), len(part))]
        return b"[%s]" % gap.join([head, *[b"..."] * (len(part) > 2 * edge), *tail])

    return text(x) if x.ndim or edge else b"..."


@op("StringFormat", "inputs: *T -> output: string", "T: number|bool|string", shape=scalar_shape)
def string_format(inputs: list[Array], *, template: str = "%s", placeholder: str = "%s", summarize: int = 3) -> Array:
    first, *rest = encoded(template).split(encoded(placeholder)) if placeholder else [encoded(template)]
    if len(rest) != len(inputs):
        raise InvalidArgumentError(f"the template has {len(rest)} placeholders for {len(inputs)} inputs")
    parts = (_summary(x, summarize) + after for x, after in zip(inputs, rest, strict=True))
    return np.array(first + b"".join(parts), object)
