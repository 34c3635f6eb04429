"""The compiling process: recipes arrive on its standard input, and object files leave on its standard output.

Compiling in another process keeps the event loop free, Numba's memory out of the application, and LLVM out of the way
of `fork` and of the interpreter's exit.
"""

from __future__ import annotations

import gc
import importlib
import os
import pickle
import select
import sys
import traceback
from collections.abc import Mapping
from functools import cache
from typing import Any

from llvmlite import binding, ir

from jitflow.native import sources, target
from jitflow.native.cache import Code
from jitflow.native.language import ROUTINES
from jitflow.native.unit import ENTRY

IDLE_SECONDS = 20
_BACK_END = ("jitflow.native.worker", "jitflow.native.runtime")


def serve() -> None:
    gc.set_threshold(200_000)  # compilers make many objects and few cycles
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a stray print must not corrupt a reply
    while select.select([sys.stdin], [], [], IDLE_SECONDS)[0]:
        try:
            recipe = pickle.load(sys.stdin.buffer)
        except EOFError:
            break
        reply: Code | str
        try:
            reply = make(recipe)
        except Exception:
            reply = traceback.format_exc()
        try:
            pickle.dump(reply, replies)
            replies.flush()
        except BrokenPipeError:  # the application was killed
            break
    os._exit(0)  # tearing Numba down takes time and achieves nothing


def make(recipe: bytes) -> Code:
    machine = _machine()
    module, maker_module = optimised_module(recipe)
    return Code(machine.emit_object(module), sources.digests_behind(maker_module, *_BACK_END))


def optimised_module(recipe: bytes) -> tuple[binding.ModuleRef, str]:
    maker_name, args = pickle.loads(recipe)
    module_name, _, function_name = maker_name.partition(":")
    maker = getattr(importlib.import_module(module_name), function_name)
    made = maker if maker in ROUTINES else maker(*args)
    exports = made if isinstance(made, Mapping) else {ENTRY: made}
    module = binding.parse_assembly(str(made)) if isinstance(made, ir.Module) else _through_numba(exports)
    module.triple, module.data_layout = target.host().triple, str(_machine().target_data)
    for value in [*module.functions, *module.global_variables]:
        if not value.is_declaration and value.name not in exports:
            value.linkage = "internal"
    module.verify()
    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    tuning.slp_vectorization = False
    passes = binding.create_pass_builder(_machine(), tuning)
    passes.getModulePassManager().run(module, passes)
    return module, module_name


def _through_numba(exports: Mapping[str, Any]) -> binding.ModuleRef:
    os.environ["NUMBA_OPT"] = "0"  # Numba would optimise each helper on its own; the whole unit is optimised once here
    os.environ.pop("NUMBA_DISABLE_JIT", None)
    from jitflow.native import routines_to_ir

    return routines_to_ir.module_of(exports)


@cache
def _machine() -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    host = target.host()
    return binding.Target.from_triple(host.triple).create_target_machine(
        cpu=host.cpu, features=host.features, opt=3, reloc="pic", codemodel="small"
    )
