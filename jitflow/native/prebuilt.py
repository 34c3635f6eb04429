"""The code that Numba compiled when the package was built: the runtime, the executor and the kernels.

Its entries have the cache's format, so one whose sources have changed is never run. It calls only the C library and
CPython's stable API, and reads only what `python_objects` checks, so it suits every version of Python, NumPy and LLVM.
"""

from __future__ import annotations

import hashlib
import os
import sys
from pathlib import Path

from jitflow.native import cache, sources, target
from jitflow.native.unit import Unit

FOLDER = sources.PACKAGE / "native" / "objects"


def read(unit: Unit) -> bytes | None:
    """Return the best object file that this CPU can run, if there is one."""
    level = next(level for level in target.levels() if all(map(target.host().has, level.features)))
    return cache.read_entry(path_of(unit, level))


def path_of(unit: Unit, level: target.Level) -> Path:
    platform = sys.platform, os.uname().machine, level.cpu, object.__basicsize__  # free-threaded objects are larger
    return FOLDER / (hashlib.sha256(repr(platform).encode() + unit.cache_key).hexdigest()[:40] + cache.SUFFIX)
