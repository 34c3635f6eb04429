"""One routine to LLVM IR, through only the passes of Numba's that it needs. Only compiling processes import this.

Numba's usual pipeline also handles closures, `with`, arrays and reference counts, analyses the function anew after each
of its passes, and optimises it on its own. Leaving that out saves a third of the time.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property
from types import SimpleNamespace
from typing import Any

from llvmlite import binding, ir
from numba.core import bytecode, cgutils, compiler, funcdesc, interpreter, lowering, rewrites, ssa, typing
from numba.core.analysis import dead_branch_prune
from numba.core.ir_utils import build_definitions
from numba.core.registry import cpu_target
from numba.core.targetconfig import ConfigStack
from numba.core.typed_passes import PreLowerStripPhis, type_inference_stage


class Lowered:
    """A routine, typed and lowered for one list of argument types. It takes the place of Numba's code library."""

    def __init__(self, function: Callable[..., Any], argument_types: tuple[Any, ...], *, is_inlined: bool) -> None:
        self._helpers: list[Any] = []  # the libraries of Numba's own functions that it calls
        context = _context()
        with ConfigStack().enter(_flags()):
            code = _untyped(function, argument_types)
            typed = type_inference_stage(context.typing_context, context, code, argument_types, None)
            code = PreLowerStripPhis()._strip_phi_nodes(code)
            code._definitions = build_definitions(code.blocks)
            self.signature = typing.signature(typed.return_type, *argument_types)
            self.descriptor = funcdesc.PythonFunctionDescriptor.from_specialized_function(
                code, typed.typemap, typed.return_type, typed.calltypes, context.mangler, is_inlined, False, ()
            )
            with context.push_code_library(self):
                lowering.Lower(context, self, self.descriptor, code, metadata={}).lower()

    @cached_property
    def module(self) -> binding.ModuleRef:
        """Return the module of the routine and Numba's helpers. Other routines are only declared."""
        module = binding.parse_assembly(cgutils.normalize_ir_text(str(self._ir)))
        for library in dict.fromkeys(self._helpers):
            module.link_in(library._get_module_for_linking(), preserve=True)
        return module

    def create_ir_module(self, name: str) -> ir.Module:
        return _context().codegen()._create_empty_module(name)

    def add_ir_module(self, module: ir.Module) -> None:
        self._ir = module

    def add_linking_library(self, library: Any) -> None:
        self._helpers.append(library)


def _untyped(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    """Return a function's Numba IR in SSA form, without the branches that its constants rule out."""
    identity = bytecode.FunctionIdentity.from_function(function)
    code = interpreter.Interpreter(identity).interpret(bytecode.ByteCode(identity))
    dead_branch_prune(code, argument_types)
    state = SimpleNamespace(func_ir=code, typemap=None, calltypes=None, typingctx=_context().typing_context)
    rewrites.rewrite_registry.apply("before-inference", state)
    code = ssa.reconstruct_ssa(code)
    code._definitions = build_definitions(code.blocks)
    return code


@cache
def _flags() -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt, flags.error_model = False, "numpy"
    return flags


@cache
def _context() -> Any:
    return compiler._make_subtarget(cpu_target.target_context, _flags())
