"""Atomic replacement of one file, and consistent reading of several."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

from jitflow.errors import AbortedError, InvalidArgumentError, OpError
from jitflow.storage.drafts import WriteRequest, drafting, publish, write_errors

T = TypeVar("T")

_DESCRIPTOR_FOLDER = re.compile(r"/dev/fd|/proc/.+/fd")
_MOST_LINKS = 40
_MOST_READS = 1000


def checked_path(path: object) -> str:
    """Return a user's path as text, with a leading ~ expanded."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise InvalidArgumentError(f"{path!r:.60} is not a path")
    return os.path.expanduser(os.fsdecode(path))


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` when the block ends without an error.

    A symbolic link is followed. A device, a pipe or an open descriptor such as /dev/stdout is written directly.
    """
    given = Path(checked_path(path))
    with write_errors(given):
        if (given.exists() and not given.is_file()) or _is_descriptor(given):
            with given.open("wb") as stream:
                yield stream
            return
        target = Path(os.path.realpath(given))
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        request = WriteRequest(target)
        with drafting(target, request) as drafts:
            with drafts.create(target) as (draft, file):
                yield file
            if not request.is_superseded:
                with request.superseding():
                    publish(draft, target)


def replace_file(path: str | os.PathLike[str], contents: bytes) -> None:
    with replacing(path) as file:
        file.write(contents)


def _is_descriptor(path: Path) -> bool:
    """Return whether the path leads through a file descriptor, whose owner would not see a replacement."""
    for _ in range(_MOST_LINKS):
        if _DESCRIPTOR_FOLDER.fullmatch(os.path.realpath(path.parent)):
            return True
        if not path.is_symlink():
            return False
        path = path.parent / path.readlink()
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))


def read_consistently(watched: Sequence[Path], read: Callable[[], T]) -> T:
    """Call `read` until none of the `watched` files is replaced during the call. Readers thus need no lock."""
    for _ in range(_MOST_READS):
        with ExitStack() as opened:
            before = [_identity(path, opened) for path in watched]
            try:
                result = read()
            except OpError:
                if before == [_identity(path, opened) for path in watched]:
                    raise
            else:
                if before == [_identity(path, opened) for path in watched]:
                    return result
    raise AbortedError(f"{watched[0]} was replaced during each of {_MOST_READS} attempts to read it")


def _identity(path: Path, opened: ExitStack) -> tuple[int, int] | None:
    """Return the file's device and inode. It stays open, so that no other file can get that inode."""
    try:
        if not path.is_file():
            return None
        status = os.fstat(opened.enter_context(path.open("rb", buffering=0)).fileno())
    except OSError:
        return None
    return status.st_dev, status.st_ino
