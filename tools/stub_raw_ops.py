"""Regenerate jitflow/raw_ops.pyi, through which editors and type checkers know the ops' functions."""

from inspect import Parameter, signature
from pathlib import Path

from jitflow import raw_ops
from jitflow.ops.registry import find_op
from jitflow.ops.signature import Arg

STUB = Path(__file__).resolve().parents[1] / "jitflow" / "raw_ops.pyi"

HEADER = '''\
"""{summary}"""

# `python tools/stub_raw_ops.py` writes this file.
# ruff: noqa
# fmt: off
# mypy: disable-error-code="assignment"
from collections.abc import Sequence
from typing import NamedTuple

from jitflow.build.core import DTypeLike, ShapeLike, TensorLike
from jitflow.build.tensor import Tensor
from jitflow.graph.node import Node
from jitflow.ops.attrs import FunctionAttr

'''


def parameter_text(parameter: Parameter) -> str:
    text = f"{parameter.name}: {parameter.annotation}"
    if parameter.default is Parameter.empty:
        return text
    return f"{text} = {'...' if parameter.annotation == 'DTypeLike' else repr(parameter.default)}"


def output_type(arg: Arg) -> str:
    return "list[Tensor]" if arg.is_list else "Tensor"


def declaration(op: str) -> list[str]:
    function, outputs = getattr(raw_ops, op), find_op(op).signature.outputs
    lines, result = [], output_type(outputs[0]) if outputs else "Node"
    if len(outputs) > 1:
        result = f"_{op}"
        lines.append(f"class {result}(NamedTuple): " + "; ".join(f"{arg.name}: {output_type(arg)}" for arg in outputs))
    parameters = ", ".join(map(parameter_text, signature(function).parameters.values()))
    return [*lines, f"def {op}(*, {parameters}) -> {result}:", f'    """{function.__doc__}"""']


def stub() -> str:
    lines = [line for op in raw_ops.__all__ for line in declaration(op)]
    return HEADER.format(summary=raw_ops.__doc__.partition("\n")[0]) + "\n".join(lines) + "\n"


if __name__ == "__main__":
    STUB.write_text(stub())
