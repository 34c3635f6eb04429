"""The compiling process: cache keys arrive on its standard input, and object files leave on its standard output.

Compiling in another process keeps the event loop free, the compiler's memory out of the application, and LLVM out of
the way of `fork` and of the interpreter's exit. Numba is imported only for a routine that was not prebuilt.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import select
import signal
import sys
import traceback
from pathlib import Path
from typing import BinaryIO

from jitflow.native import backend, cache
from jitflow.native.sources import Code

IDLE_SECONDS = 20
_LEFTOVER_SECONDS = 60
_USUAL_MAKERS = "jitflow.codegen.looping.emitter"  # it imports most of the other emitters


def serve() -> None:
    """Answer None once ready, and then each cache key with its code or a traceback."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a stray print must not corrupt a reply
    with contextlib.suppress(Exception):  # the unit that needs them will say why
        backend.host_machine()
        importlib.import_module(_USUAL_MAKERS)
    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):  # the application has gone
        _send(None, replies)
        while select.select([sys.stdin], [], [], IDLE_SECONDS)[0]:
            _send(_answer(pickle.load(sys.stdin.buffer)), replies)
    os._exit(0)  # tearing LLVM down takes time and achieves nothing


def finish_leftovers() -> None:
    """Put into the cache what an application did not live to compile. Standard input has each path and key."""
    signal.alarm(_LEFTOVER_SECONDS)
    leftovers: list[tuple[Path, bytes]] = pickle.load(sys.stdin.buffer)
    with contextlib.suppress(OSError):
        for path, cache_key in leftovers:
            is_missing = path.parent.is_dir() and cache.read_entry(path) is None
            if is_missing and isinstance(code := _answer(cache_key), Code):
                cache.store(path, code)  # a folder that has been removed stays so
    os._exit(0)


def _answer(cache_key: bytes) -> Code | str:
    try:
        return backend.make(cache_key)
    except Exception:
        return traceback.format_exc()


def _send(reply: Code | str | None, replies: BinaryIO) -> None:
    pickle.dump(reply, replies)
    replies.flush()
