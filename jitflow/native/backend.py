"""Compiles a unit's cache key to an object file. Only compiling processes import this."""

from __future__ import annotations

import importlib
import os
import pickle
import pkgutil
from collections.abc import Mapping
from functools import cache
from typing import Any

from llvmlite import binding, ir

from jitflow.native import sources, target
from jitflow.native.language import ROUTINES
from jitflow.native.sources import Code
from jitflow.native.unit import ENTRY, GPU_MAKERS

_BEHIND_EVERY_UNIT = (__name__, "jitflow.native.runtime")


def make(cache_key: bytes) -> Code:
    """Return a unit's code for this machine."""
    maker_name, args = pickle.loads(cache_key)
    if maker_name.startswith(GPU_MAKERS):
        return Code(pkgutil.resolve_name(maker_name)(*args), sources.digests_behind(maker_name.partition(":")[0]))
    machine = host_machine()
    module, maker_module = optimised_module(cache_key, machine)
    return Code(machine.emit_object(module), sources.digests_behind(maker_module, *_BEHIND_EVERY_UNIT))


def make_portable(cache_key: bytes) -> dict[target.Level, Code]:
    """Return a unit's code for each level of this architecture.

    It is optimised once, for the best level. LLVM splits the vectors that are too wide for another.
    """
    machines = {level: _machine(level.cpu, "") for level in target.levels()}
    module, maker_module = optimised_module(cache_key, machines[target.levels()[0]])
    digests = sources.digests_behind(maker_module, *_BEHIND_EVERY_UNIT)
    return {level: Code(machine.emit_object(module.clone()), digests) for level, machine in machines.items()}


def optimised_module(cache_key: bytes, machine: binding.TargetMachine) -> tuple[binding.ModuleRef, str]:
    """Return a unit's LLVM module, and the name of the Python module that has its maker."""
    maker_name, args = pickle.loads(cache_key)
    module_name, _, function_name = maker_name.partition(":")
    maker = getattr(importlib.import_module(module_name), function_name)
    made = maker if maker in ROUTINES else maker(*args)
    exports = made if isinstance(made, Mapping) else {ENTRY: made}
    module = binding.parse_assembly(str(made)) if isinstance(made, ir.Module) else through_numba(exports)
    module.triple, module.data_layout = binding.get_process_triple(), str(machine.target_data)
    for value in [*module.functions, *module.global_variables]:
        if not value.is_declaration and value.name not in exports:
            value.linkage = "internal"
    module.verify()
    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    tuning.slp_vectorization = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module, module_name


def through_numba(exports: Mapping[str, Any]) -> binding.ModuleRef:
    """Return one unoptimised module that has each routine under its symbol."""
    os.environ["NUMBA_OPT"] = "0"  # Numba would optimise each helper on its own; the whole unit is optimised once here
    os.environ.pop("NUMBA_DISABLE_JIT", None)
    from jitflow.native import routines_to_ir

    return routines_to_ir.module_of(exports)


def host_machine() -> binding.TargetMachine:
    return _machine(target.host().cpu, target.host().features)


@cache
def _machine(cpu: str, features: str) -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu=cpu, features=features, opt=3, reloc="pic", codemodel="small"
    )
