"""Object files to callable addresses, with llvmlite alone. Callers take turns: the loader has a lock for that."""

from __future__ import annotations

import ctypes
import importlib.util
import os
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

# An engine keeps about 10 KB for each library that it has ever linked, and takes about 100 KB itself.
_LIBRARIES_PER_ENGINE = 32


class _Engine:
    """An LLJIT instance, which is disposed of when it is full and its last library has been unloaded."""

    latest: _Engine | None = None

    def __init__(self) -> None:
        from llvmlite import binding

        self.jit = _immortal(binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True))
        self.links_left, self.loaded = _LIBRARIES_PER_ENGINE, 0

    def drop_library(self) -> None:
        self.loaded -= 1
        if not self.links_left and not self.loaded:
            _dispose(self.jit)


class Library:
    """One object file's machine code. It stays mapped until `unload`, even while the interpreter exits."""

    def __init__(self, engine: _Engine, tracker: Any, exports: Iterable[str]) -> None:
        self._engine, self._tracker = engine, _immortal(tracker)
        self.addresses = {symbol: tracker[symbol] for symbol in exports}

    def unload(self) -> None:
        """Unmap the code. No thread may be in it, or enter it afterwards."""
        _dispose(self._tracker)
        self._engine.drop_library()


def link(image: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> Library:
    """Load an object file. Raises RuntimeError if it needs a symbol that nothing provides."""
    load_llvm()
    from llvmlite import binding

    builder = binding.JITLibraryBuilder().add_object_img(image).add_current_process()
    for symbol, address in imports.items():
        builder.import_symbol(symbol, address)
    exports = list(exports)
    for symbol in exports:
        builder.export_symbol(symbol)
    if _Engine.latest is None or not _Engine.latest.links_left:
        _Engine.latest = _Engine()
    engine = _Engine.latest
    engine.loaded += 1  # first, since a finaliser may unload the engine's other libraries at any point
    engine.links_left -= 1
    try:
        return Library(engine, builder.link(engine.jit, f"unit{engine.links_left}"), exports)
    except RuntimeError:
        engine.drop_library()
        raise


@cache
def load_llvm() -> None:
    _open_llvm_without_the_gil()
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()


def _immortal(resource: Any) -> Any:
    """Keep llvmlite from disposing of `resource` at exit, when a thread may still be in the code."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(resource))
    return resource


def _dispose(resource: Any) -> None:
    resource.close()
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(resource))


def _open_llvm_without_the_gil() -> None:
    """Load LLVM's library with the GIL released.

    ctypes holds the GIL while it opens a library, and LLVM is large enough for that to stall an event loop.
    """
    package = importlib.util.find_spec("llvmlite")
    if package and package.origin:
        for library in Path(package.origin).parent.glob("binding/libllvmlite.*"):
            ctypes.CDLL(None).dlopen(os.fsencode(library), os.RTLD_NOW)
