"""Locks that exclude other threads and processes, in files that exist only while they are held.

The system releases the lock of a process that dies. So a lock file that can be locked was left by a dead writer.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_open_descriptors: set[int] = set()


@contextmanager
def try_lock(path: Path) -> Iterator[bool]:
    """Hold the lock for the block unless another has it, and yield whether it is held."""
    import filelock

    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    _open_descriptors.add(descriptor)
    is_held = False
    try:
        with suppress(OSError):
            os.fchmod(descriptor, 0o666)  # so that whoever may write in the folder can take over from a dead writer
        # The last holder may have removed the file since it was opened here.
        is_held = filelock.lock_descriptor(descriptor, blocking=False) and _is_at(descriptor, path)
        yield is_held
    finally:
        if descriptor in _open_descriptors:
            if is_held:
                with suppress(OSError):
                    path.unlink()
            _open_descriptors.discard(descriptor)
            os.close(descriptor)


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def _close_in_child() -> None:
    """Close the locks' descriptors after a fork.

    A child's copy of a descriptor would keep the lock held after its parent had died.
    """
    while _open_descriptors:
        os.close(_open_descriptors.pop())


os.register_at_fork(after_in_child=_close_in_child)
