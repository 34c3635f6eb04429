"""Copying short or repeated runs of bytes."""

from __future__ import annotations

from jitflow.native.language import inlined, routine
from jitflow.native.primitives import copy_bytes


@inlined
def _move_ends(target: int, source: int, count: int, width: int) -> None:
    copy_bytes(target, source, width)
    copy_bytes(target + count - width, source + count - width, width)


@inlined
def move(target: int, source: int, count: int) -> None:
    """Copy bytes as `copy_bytes` does, but a short run by two loads and stores, which may overlap, with no call."""
    if count > 64 or count < 4:
        copy_bytes(target, source, count)
    elif count <= 8:
        _move_ends(target, source, count, 4)
    elif count <= 16:
        _move_ends(target, source, count, 8)
    elif count <= 32:
        _move_ends(target, source, count, 16)
    else:
        _move_ends(target, source, count, 32)


@routine
def repeat(target: int, source: int, size: int, count: int) -> None:
    copy_bytes(target, source, size)
    done, total = size, size * count
    while done < total:
        copy_bytes(target + done, target, min(done, total - done))
        done *= 2
