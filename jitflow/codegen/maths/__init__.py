"""Elementwise maths as LLVM IR, on scalars or on vectors of any length. No result depends on the length.

    vectors = Vectors(builder, count=8)
    x = vectors.load(address, np.float32)
    vectors.store(vectors.apply("Relu", {"T": float32}, [x * 2 + 1]), address)

Which nodes can be emitted, `ops.maths.elementwise.is_native` tells.
"""

from __future__ import annotations

from jitflow.codegen.maths import functions, integers, user_functions  # noqa: F401  (they register their lowerings)
from jitflow.codegen.maths.lanes import Lanes, Vectors, element_type

__all__ = ["Lanes", "Vectors", "element_type"]
