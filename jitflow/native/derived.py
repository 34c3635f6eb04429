"""A value can keep one other value that was worked out from it, such as its elements packed for a matrix product.

That serves constants, variables and loop invariants alike: the work is done once, and lasts as long as it is true.
"""

from __future__ import annotations

from jitflow.native.containers import share, try_lock, unlock
from jitflow.native.language import inlined, service
from jitflow.native.values import DERIVES, Value, owner_of, release_any, retain


@inlined
def mark_overwritten(handle: int) -> None:
    """Call this after changing a tensor in place, unless `is_reusable` allowed it."""
    Value(owner_of(handle)).version += 1


@inlined
def stamp_of(source: int, tag: int) -> int:
    """Return a stamp for the state of `source`'s elements and a kind of derived value, `tag` < 256. Take it first."""
    return (Value(owner_of(source)).version << 8) | tag


@service
def find_derived(source: int, stamp: int) -> int:
    """Return a new reference to what was kept under this stamp, or 0."""
    value = Value(source)
    if not value.flags & DERIVES or not try_lock(source):
        return 0
    found = retain(value.derived) if Value(value.derived).version == stamp else 0
    unlock(source)
    return found


@service
def keep_derived(context: int, source: int, stamp: int, derived: int) -> None:
    """Have `source` keep a reference of its own to `derived`, which is finished and will not change."""
    value = Value(source)
    Value(derived).version = stamp
    share(derived)
    if try_lock(source):
        old = value.derived
        value.derived = retain(derived)
        value.flags |= DERIVES
        unlock(source)
        release_any(context, old)
