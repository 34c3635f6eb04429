"""What each op does to a gradient. An op that is not named here or in a rule cannot be differentiated."""

from __future__ import annotations

from jitflow.ops.gradients import (
    arrays,
    cells,
    elementwise,
    indexing,
    lists,
    neural,
    products,
    reductions,
    signal,
    sparse,
)
from jitflow.ops.gradients.terms import RULES, Rule

# Importing them fills RULES.
_FAMILIES = (arrays, cells, elementwise, indexing, lists, neural, products, reductions, signal, sparse)

# The gradient of each output is that of the first input, or of the matching one for IdentityN.
COPIES = frozenset(
    """Identity RefIdentity IdentityN DebugGradientIdentity Snapshot DeepCopy GuaranteeConst EnsureShape Print
    PlaceholderWithDefault ReadVariableOp Switch RefSwitch Enter RefEnter""".split()  # noqa: SIM905
)

# Their outputs are flat almost everywhere, or depend only on shapes, or are state rather than a function of inputs.
NO_GRADIENT = frozenset(
    """StopGradient ZerosLike OnesLike Floor Ceil Round Rint FloorDiv TruncateDiv Bitcast Assign AssignAdd AssignSub
    ScatterAdd ScatterSub ScatterMul ScatterDiv ScatterMin ScatterMax ScatterUpdate ScatterNdAdd ScatterNdSub
    ScatterNdMin ScatterNdMax ScatterNdUpdate StridedSliceAssign""".split()  # noqa: SIM905
)


def passes_no_gradient(op: str) -> bool:
    return op in NO_GRADIENT


def find_rule(op: str) -> Rule | None:
    return RULES.get(op)
