"""Compiles an emitted module in this process, for this CPU or for one with fewer features."""

import ctypes
from contextlib import contextmanager

import llvmlite.binding as llvm
import pytest

from jitflow.native.target import host
from jitflow.native.unit import ENTRY


@contextmanager
def without_features(names):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JITFLOW_DISABLE_CPU_FEATURES", names)
        host.cache_clear()
        try:
            yield
        finally:
            host.cache_clear()


def compiled(module):
    """Return the module's entry as a function of ints."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(host().triple).create_target_machine(cpu=host().cpu, features=host().features)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(module)), machine)
    engine.finalize_object()
    arity = len(module.get_global(ENTRY).args)
    entry = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arity)(engine.get_function_address(ENTRY))
    entry.engine = engine
    return entry
