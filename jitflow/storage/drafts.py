"""Drafts: hidden files beside a target, which are written in full and then renamed.

Only the holder of a target's lock has drafts of it. All others were left by a writer that died, and are removed.
"""

from __future__ import annotations

import errno
import hashlib
import itertools
import os
import re
import shutil
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from jitflow import errors
from jitflow.storage.locks import try_lock

_LEFTOVER = re.compile(r"\.(.*)\.jitflow-(?:lock|draft-\d+)", re.DOTALL)
_MOST_NAME_BYTES = 200
_CHUNK_BYTES = 16 << 20  # a cancelled write stops within this much
_POLL_SECONDS = 0.005
_ERRORS: dict[int | None, type[errors.OpError]] = {
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE], errors.ResourceExhaustedError),
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], errors.PermissionDeniedError),
    errno.ENOENT: errors.NotFoundError,
}


class _History:
    last_published = -1


class _Histories:
    """The history of each target that has a request in progress."""

    def __init__(self) -> None:
        self._by_target: weakref.WeakValueDictionary[str, _History] = weakref.WeakValueDictionary()
        self.renew_lock()

    def renew_lock(self) -> None:
        self._lock = threading.RLock()

    def of(self, target: str) -> _History:
        with self._lock:
            return self._by_target.setdefault(target, _History())


_numbers, _histories = itertools.count(), _Histories()
os.register_at_fork(after_in_child=_histories.renew_lock)


class WriteRequest:
    """One call's request to replace a target. Of this process's requests for a target, the last one made stands."""

    def __init__(self, target: Path) -> None:
        self._number = next(_numbers)
        self._history = _histories.of(os.path.realpath(target))
        self._is_cancelled = False

    @property
    def is_superseded(self) -> bool:
        """Return whether a later request has been published. The answer holds while the target is locked."""
        return self._history.last_published > self._number

    def cancel(self) -> None:
        """Make the write stop and publish nothing, unless it has begun to publish. Any thread may call this."""
        self._is_cancelled = True

    def check_cancelled(self) -> None:
        if self._is_cancelled:
            raise errors.CancelledError("the write was cancelled")

    @contextmanager
    def superseding(self) -> Iterator[None]:
        """Supersede the earlier requests, unless the block fails. The target must be locked."""
        before = self._history.last_published
        self._history.last_published = max(before, self._number)
        try:
            yield
        except BaseException:
            self._history.last_published = before
            raise


class Drafts:
    """The drafts of one locked target."""

    def __init__(self, folder: Path, label: str, request: WriteRequest) -> None:
        self._folder, self._label, self._request = folder, label, request
        self._numbers = itertools.count()

    def new_path(self) -> Path:
        return self._folder / f".{self._label}.jitflow-draft-{next(self._numbers)}"

    @contextmanager
    def create(self, replaces: Path) -> Iterator[tuple[Path, BinaryIO]]:
        """Open a new draft with the permissions of the file that it `replaces`. It is on disk when the block ends."""
        draft, is_replacement = self.new_path(), replaces.is_file()
        mode = 0o600 if is_replacement else 0o666
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
            if is_replacement:
                _copy_permissions(replaces, draft)
            yield draft, file
            file.flush()
            os.fsync(file.fileno())

    def write(self, pieces: Iterable[Any], replaces: Path) -> Path:
        """Return a new draft that holds `pieces`, each a flat buffer of bytes."""
        with self.create(replaces) as (draft, file):
            for piece in (memoryview(each) for each in pieces):
                for start in range(0, len(piece), _CHUNK_BYTES):
                    self._request.check_cancelled()
                    file.write(piece[start : start + _CHUNK_BYTES])
        return draft

    def duplicate(self, draft: Path) -> Path:
        """Return a new draft with the contents of another."""
        try:
            os.link(draft, link := self.new_path())
        except OSError:  # a file system without hard links
            with draft.open("rb") as source:
                return self.write(iter(lambda: source.read(_CHUNK_BYTES), b""), draft)
        return link


@contextmanager
def drafting(target: Path, request: WriteRequest, tidy: Callable[[Path], None] | None = None) -> Iterator[Drafts]:
    """Lock `target` for the block, and remove its drafts afterwards.

    What dead writers left in the folder is removed first. `tidy` is called with each of their targets, under its lock.
    """
    folder, label = target.parent, _label(target.name)
    while True:
        request.check_cancelled()
        with try_lock(_lock_file(folder, label)) as is_held:
            if is_held:
                _remove_drafts(folder, label)
                _clear_dead_writers(folder, label, tidy)
                try:
                    yield Drafts(folder, label, request)
                finally:
                    _remove_drafts(folder, label)
                return
        time.sleep(_POLL_SECONDS)


def clear_dead_writer(target: Path) -> None:
    """Remove the lock and the drafts of `target`, if a dead writer left them."""
    if os.path.lexists(_lock_file(target.parent, label := _label(target.name))):
        _clear_if_dead(target.parent, label, None)


def is_draft(path: Path) -> bool:
    return bool(_LEFTOVER.fullmatch(path.name))


def publish(draft: Path, target: Path) -> None:
    """Rename a draft, and have that reach the disk before anything that follows."""
    os.replace(draft, target)
    sync_folder(target.parent)


def sync_folder(folder: Path) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # A folder may be writable but not readable, and some file systems cannot sync one.
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise


def make_folder(folder: Path) -> None:
    """Make a folder and its parents, durably."""
    missing = list(itertools.takewhile(lambda path: not path.is_dir(), [folder, *folder.parents]))
    for path in reversed(missing):
        path.mkdir(exist_ok=True)
        sync_folder(path.parent)


def names_in(folder: Path) -> list[str]:
    """Return the names in a folder, or none if it cannot be listed."""
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


@contextmanager
def write_errors(target: object) -> Iterator[None]:
    """Raise the operating system's errors as jitflow's."""
    try:
        yield
    except OSError as error:
        kind = _ERRORS.get(error.errno, errors.FailedPreconditionError)
        raise kind(f"cannot write {target}: {error.strerror or error}") from None


def _label(name: str) -> str:
    encoded = os.fsencode(name)
    return name if len(encoded) <= _MOST_NAME_BYTES else hashlib.sha256(encoded).hexdigest()


def _lock_file(folder: Path, label: str) -> Path:
    return folder / f".{label}.jitflow-lock"


def _clear_dead_writers(folder: Path, own_label: str, tidy: Callable[[Path], None] | None) -> None:
    for label in {match[1] for name in names_in(folder) if (match := _LEFTOVER.fullmatch(name))} - {own_label}:
        _clear_if_dead(folder, label, tidy)


def _clear_if_dead(folder: Path, label: str, tidy: Callable[[Path], None] | None) -> None:
    with suppress(OSError), try_lock(_lock_file(folder, label)) as is_held:
        if is_held:
            _remove_drafts(folder, label)
            if tidy:
                tidy(folder / label)


def _remove_drafts(folder: Path, label: str) -> None:
    for name in names_in(folder):
        if (match := _LEFTOVER.fullmatch(name)) and match[1] == label and not name.endswith("lock"):
            with suppress(OSError):
                (shutil.rmtree if (folder / name).is_dir() else os.unlink)(folder / name)


def _copy_permissions(source: Path, draft: Path) -> None:
    """Copy as much of the owner, the mode and the ACL as this user and this file system allow."""
    status = source.stat()
    for owner, group in [(-1, status.st_gid), (status.st_uid, -1)]:
        with suppress(OSError):
            os.chown(draft, owner, group)
    with suppress(OSError):
        shutil.copystat(source, draft)
        os.utime(draft)
