"""Attention: `weights(softmax(scores(q @ k.T))) @ v`, where `scores` and `weights` are elementwise expressions.

Each tensor has its batch axes and then two more: q is [rows, depth], k is [keys, depth], v is [keys, value depth], and
the operands of the expressions are [rows, keys]. Batch axes broadcast, as do an operand's last two.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from jitflow.dtypes import DType
from jitflow.ir.expressions import Apply, Literal, ScalarOp
from jitflow.ops.composite import Operand as Tensor

MOST_AXES = 6
MOST_OPERANDS = 6
BLOCK_ROWS = 24  # the scores of this many rows are held at a time
MOST_DOT_ROWS = 2  # so few rows take dot products with the keys where those lie
KEY_MULTIPLE = 32  # every CPU's panels of keys divide this

Steps = tuple[ScalarOp, ...]  # input 0 is the value, and the later ones are the operands. No steps leave it as it is


class Operand(NamedTuple):
    dtype: DType
    by_key: bool  # it has an element for each key


class Attention(NamedTuple):
    """All that the code depends on. The views, and the sizes other than the depths, are read at run time."""

    dtype: DType
    depth: int
    value_depth: int
    has_keys_last: bool  # k lies in memory as its transpose
    operands: tuple[Operand, ...] = ()
    queries: Steps = ()  # these two scale q and k, and have no operands
    keys: Steps = ()
    scores: Steps = ()
    weights: Steps = ()

    def evaluate(self, apply: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor, *operands: Tensor) -> Tensor:
        """Return the result, given the tensors as attention sees them and a function that applies each op in turn."""

        def run(steps: Steps, x: Tensor) -> Tensor:
            values: list[Tensor] = []
            for step in steps:
                if isinstance(step, Apply):
                    values.append(apply(step.op, *(values[index] for index in step.operands), **dict(step.attrs)))
                else:
                    values.append(step.number[...] if isinstance(step, Literal) else (x, *operands)[step.input])
            return values[-1] if steps else x

        scores = apply("BatchMatMulV2", run(self.queries, q), run(self.keys, k), adj_y=True)
        return apply("BatchMatMulV2", run(self.weights, apply("Softmax", run(self.scores, scores))), v)
