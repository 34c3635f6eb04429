"""Object files to callable addresses, with llvmlite alone."""

from __future__ import annotations

import ctypes
import importlib.util
import itertools
import os
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

_library_numbers = itertools.count()


def load_llvm() -> None:
    _engine()


def link(image: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> dict[str, int]:
    """Load code for the life of the process. Raises RuntimeError if it needs a symbol that nothing provides."""
    from llvmlite import binding

    library = binding.JITLibraryBuilder().add_object_img(image).add_current_process()
    for symbol, address in imports.items():
        library.import_symbol(symbol, address)
    exports = list(exports)
    for symbol in exports:
        library.export_symbol(symbol)
    loaded = library.link(_engine(), f"unit{next(_library_numbers)}")
    addresses = {symbol: loaded[symbol] for symbol in exports}
    loaded.detach()  # never unloaded: a thread may still be in it when the interpreter exits
    return addresses


@cache
def _engine() -> Any:
    _open_llvm_without_the_gil()
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    engine = binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # outlives the interpreter, as its code must
    return engine


def _open_llvm_without_the_gil() -> None:
    """ctypes holds the GIL while it opens a library, and LLVM is large enough for that to stall an event loop."""
    package = importlib.util.find_spec("llvmlite")
    if package and package.origin:
        for library in Path(package.origin).parent.glob("binding/libllvmlite.*"):
            ctypes.CDLL(None).dlopen(os.fsencode(library), os.RTLD_NOW)
