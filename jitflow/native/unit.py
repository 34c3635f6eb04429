"""The compilation unit: one piece of machine code. Its cache key is the pickled call that makes it."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from typing import Any

GPU_MAKERS = "jitflow.cuda."
ENTRY = "entry"  # the function that an emitted module exports


class Unit:
    """A compilation unit.

    `maker` is a module-level function, or its name as `"jitflow.codegen.dense.gemm:tiles"`.
    It is a routine itself, or the compiling process calls it with `args` and gets a routine or an `llvmlite.ir.Module`
    with a function named `ENTRY`. Units with equal makers and arguments share their code, so the arguments must pickle
    the same way each time: no sets, and nothing that names a node.
    """

    __slots__ = ("cache_key", "maker")

    def __init__(self, maker: str | Callable[..., Any], *args: Any) -> None:
        self.maker = maker if isinstance(maker, str) else f"{maker.__module__}:{maker.__name__}"
        cache_key = io.BytesIO()
        pickler = pickle.Pickler(cache_key, protocol=5)
        pickler.fast = True  # no memo, so the bytes do not depend on which equal objects are the same object
        pickler.dump((self.maker, args))
        self.cache_key = cache_key.getvalue()

    @property
    def is_generated(self) -> bool:
        """Return whether it is emitted for a graph or for this CPU. The other units are a fixed set of routines."""
        return self.maker.startswith("jitflow.codegen.") or self.is_for_gpu

    @property
    def is_for_gpu(self) -> bool:
        """Return whether its maker gives bytes for a GPU's driver. The loader gives those in place of an address."""
        return self.maker.startswith(GPU_MAKERS)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Unit) and self.cache_key == other.cache_key

    def __hash__(self) -> int:
        return hash(self.cache_key)

    def __repr__(self) -> str:
        return f"<Unit {self.maker}>"
