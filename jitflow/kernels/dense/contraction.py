"""Reads an Einsum's equation as a batch of matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jitflow.kernels.arguments import MOST_RANK
from jitflow.kernels.dense.einsum import Operand
from jitflow.kernels.params import Fields, fields
from jitflow.ops.matrices.products import parse_equation

_ELLIPSIS_LABELS = "0123456789"


def contraction_params(equation: str, ranks: Sequence[int | None]) -> dict[str, Any] | None:
    """Return the fields of `einsum.Params` that describe an equation, or None if it is no plain product."""
    labels = _spelled_out(equation, ranks)
    if labels is None or len(ranks) != 2:
        return None
    *operands, result = labels
    if any(len(set(each)) != len(each) or len(each) > MOST_RANK for each in labels):
        return None
    if not set(operands[0]) ^ set(operands[1]) <= set(result):
        return None
    # The operand that has the result's last free axis gives the columns, so that the result needs the least reordering.
    free = [label for label in result if (label in operands[0]) != (label in operands[1])]
    inputs = (1, 0) if free and free[-1] in operands[0] else (0, 1)
    a, b = (operands[index] for index in inputs)
    batch = [label for label in result if label not in free]
    rows, columns = ([label for label in free if label in operand] for operand in (a, b))
    depth = [label for label in b if label not in result]
    numbered = batch + rows + columns + depth

    def describe(index: int, outer: list[str], inner: list[str]) -> Fields:
        operand = operands[index]
        is_transposed = bool(outer) and operand[-1] in outer and bool(inner)
        order = batch + (inner + outer if is_transposed else outer + inner)
        labels, axes = _positions(operand, numbered), _positions(order, operand)
        return fields(Operand, input=index, is_transposed=is_transposed, rank=len(operand), labels=labels, order=axes)

    return {
        "a": describe(inputs[0], rows, depth),
        "b": describe(inputs[1], depth, columns),
        "batch_end": len(batch),
        "rows_end": len(batch + rows),
        "columns_end": len(result),
        "depth_end": len(numbered),
        "result_labels": _positions(result, numbered),
    }


def _positions(labels: Sequence[str], among: Sequence[str]) -> list[int]:
    return [among.index(label) for label in labels] + [0] * (MOST_RANK - len(labels))


def _spelled_out(equation: str, ranks: Sequence[int | None]) -> list[str] | None:
    """Return the labels of the operands and the result, with one for each axis that an ellipsis stands for."""
    operands, result = parse_equation(equation, len(ranks))
    counts = []
    for labels, rank in zip(operands, ranks, strict=True):
        if "." in labels and (rank is None or not len(labels) - 1 <= rank <= MOST_RANK):
            return None
        counts.append(rank + 1 - len(labels) if "." in labels and rank else 0)
    if max(counts) and "." not in result:
        return None
    pairs = zip([*operands, result], [*counts, max(counts)], strict=True)
    return [labels.replace(".", _ELLIPSIS_LABELS[:count][::-1]) for labels, count in pairs]
