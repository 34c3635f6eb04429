"""The op that stands for a fused region. Its NumPy kernel runs the original nodes, so that errors name them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError, OpError
from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import OpDef, register
from jitflow.ops.environment import Environment
from jitflow.ops.static import Static

FUSED_OP = "_FusedElementwise"


class Member(NamedTuple):
    """One original node. Values are numbered through the region's inputs, and then through each member's outputs."""

    name: str
    definition: OpDef
    attrs: Attrs
    operands: tuple[int, ...]
    error: Callable[[str, type[OpError]], OpError]
    origin: tuple[str, int] | None = None  # the file and line that built it


@dataclass(frozen=True, eq=False, repr=False)
class Region:
    code: Any  # its IR
    members: tuple[Member, ...]
    results: tuple[int, ...]
    statics: tuple[Static, ...]

    def __repr__(self) -> str:
        return f"<region of {len(self.members)} nodes, ending in '{self.members[-1].name}'>"

    @cached_property
    def _kernels(self) -> list[Callable[[Sequence[Any]], Any]]:
        return [member.definition.bind(member.attrs) for member in self.members]

    @cached_property
    def _last_users(self) -> dict[int, Member]:
        users = {operand: member for member in self.members for operand in member.operands}
        return {value: member for value, member in users.items() if value not in self.results}

    def evaluate(self, inputs: Sequence[Array]) -> list[Array]:
        values: list[Any] = list(inputs)
        for member, kernel in zip(self.members, self._kernels, strict=True):
            try:
                results = member.definition.flatten(kernel([values[operand] for operand in member.operands]))
            except OpError as error:
                raise member.error(error.message, type(error)) from None
            types = member.definition.ports(member.attrs).output_types
            values += [np.asarray(x, dtype.dtype) for x, dtype in zip(results, types, strict=True)]
            for operand in member.operands:
                if self._last_users.get(operand) is member:
                    values[operand] = None
        return [values[index] for index in self.results]


class _FusedDef(OpDef):
    """The attr `region` is left undeclared, since no GraphDef can hold one."""

    def bind(self, attrs: Attrs, env: Environment | None = None) -> Callable[[Sequence[Any]], Any]:
        return attrs["region"].evaluate

    def infer(self, inputs: Sequence[Static], attrs: Attrs) -> list[Static]:
        return list(attrs["region"].statics)

    def complete_attrs(self, attrs: Attrs) -> dict[str, Any]:
        if not isinstance(attrs.get("region"), Region):
            raise InvalidArgumentError("only jitflow's own fusion pass can make a node of this op")
        return super().complete_attrs(attrs)


register(_FusedDef(FUSED_OP, "inputs: *Tin -> outputs: *Tout", "", Region.evaluate))
