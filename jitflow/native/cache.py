"""Machine code on disk. The cache is disposable: an entry that is stale or damaged is rebuilt, never run."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from jitflow.native import sources, target
from jitflow.native.sources import Code
from jitflow.native.unit import Unit

SUFFIX = ".jitflow"
_DIGEST_BYTES = 32
_DEFAULT_MEGABYTES = 256

_unchecked: dict[Path, int] = {}  # the bytes written to a folder since its size was last checked


class Entry(NamedTuple):
    used: float
    size: int
    path: Path


def folder() -> Path:
    if chosen := os.environ.get("JITFLOW_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("jitflow")


def size_limit() -> int:
    megabytes = os.environ.get("JITFLOW_CACHE_MB", "")
    return (int(megabytes) if megabytes.isdecimal() else _DEFAULT_MEGABYTES) << 20


def read(unit: Unit) -> bytes | None:
    image = read_entry(path := path_of(unit))
    if image is not None:
        with contextlib.suppress(OSError):
            os.utime(path)  # eviction goes by last use
    return image


def read_entry(path: Path) -> bytes | None:
    """Return an entry's object file, or None if the entry is missing, damaged or stale."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    body = content[_DIGEST_BYTES:]
    if _seal(path, body) != content[:_DIGEST_BYTES]:
        return None
    header, _, image = body.partition(b"\n")
    return image if all(sources.digest(file) == digest for file, digest in json.loads(header).items()) else None


def write(unit: Unit, code: Code) -> None:
    """Store a unit's code, or raise OSError if the folder cannot be written."""
    make_folder()
    store(path_of(unit), code)


def make_folder() -> None:
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)


def write_entry(path: Path, code: Code) -> int:
    """Publish an entry in one step, and return its size."""
    body = json.dumps(code.sources).encode() + b"\n" + code.image
    # Drafts have the suffix too, so that one left by a killed process is evicted in time.
    draft = path.with_name(f"draft-{os.urandom(8).hex()}{SUFFIX}")
    try:
        draft.write_bytes(_seal(path, body) + body)
        with contextlib.suppress(FileNotFoundError):  # another process cleared the cache
            draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
    return len(body)


def store(path: Path, code: Code) -> None:
    """Write an entry into the cache's folder, which must exist, and keep that within its limit."""
    size = write_entry(path, code)
    # Looking at every entry after each write would take quadratic time, so some room is kept for those in between.
    margin = size_limit() // 16
    if _unchecked.setdefault(path.parent, margin) + size >= margin:
        _unchecked[path.parent] = 0
        evict(size_limit() - margin)
    else:
        _unchecked[path.parent] += size


def is_empty() -> bool:
    with contextlib.suppress(OSError), os.scandir(folder()) as files:
        return not any(file.name.endswith(SUFFIX) for file in files)
    return True


def entries() -> list[Entry]:
    """Return the entries, least recently used first. Other files in the folder are not the cache's."""
    found = []
    for path in folder().glob(f"*{SUFFIX}"):
        with contextlib.suppress(OSError):
            status = path.stat()
            found.append(Entry(status.st_mtime, status.st_size, path))
    return sorted(found)


def evict(limit: int) -> None:
    """Remove the least recently used entries until the rest fit in `limit` bytes."""
    found = entries()
    total = sum(entry.size for entry in found)
    for entry in found:
        if total <= limit and limit:
            break
        entry.path.unlink(missing_ok=True)
        total -= entry.size


def _seal(path: Path, body: bytes) -> bytes:
    # The name is sealed in, so that a whole entry under another's name counts as damaged.
    return hashlib.sha256(path.name.encode() + body).digest()


def path_of(unit: Unit) -> Path:
    return folder() / (hashlib.sha256(_toolchain() + unit.cache_key).hexdigest()[:40] + SUFFIX)


@cache
def _toolchain() -> bytes:
    import importlib.util

    import llvmlite
    import numpy

    # Numba is too slow to import for its version, which this file of its own records.
    numba = importlib.util.find_spec("numba")
    stamp = Path(numba.origin).with_name("_version.py") if numba and numba.origin else None
    numba_version = stamp.read_bytes() if stamp and stamp.is_file() else b""
    python = sys.version_info[:2], object.__basicsize__  # a free-threaded build has larger objects
    return repr((target.host(), python, llvmlite.__version__, numpy.__version__, numba_version)).encode()
