"""A part of a plan as a sequence of steps, which is what is traced into a CUDA graph."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jitflow.cuda.launchers import Launcher
from jitflow.dtypes import DType
from jitflow.graph.node import Node, Port


@dataclass(eq=False)
class Step:
    inputs: list[Port]
    outputs: list[Port]
    last_uses: list[Port] = field(default_factory=list, kw_only=True)  # their memory may be reused afterwards


@dataclass(eq=False)
class Forward(Step):
    """Gives its one input as each of its outputs."""


@dataclass(eq=False)
class Compute(Step):
    node: Node
    launcher: Launcher | None  # None if its value is known when tracing, and so is computed on the host
    in_place: bool = False  # nothing else reads its first input


class Carried(NamedTuple):
    initial: Port
    current: Port
    updated: Port
    results: list[Port]
    in_place: bool  # a step overwrites it


@dataclass(eq=False)
class Loop(Step):
    variables: list[Carried]
    entering: list[Step]  # they give the invariants their names within the loop
    head: list[Step]  # they lead to the test
    test: Port
    body: list[Step]


class Subgraph(NamedTuple):
    inputs: list[Port]
    steps: list[Step]
    outputs: list[Port]
    keyed: frozenset[int]  # the inputs whose values, such as axes and shapes, a graph is captured for
    variables: dict[int, tuple[Node, DType]]  # the inputs that are handles, each with a node that reads it
    host_outputs: frozenset[int]  # those that are known when tracing

    @property
    def has_loops(self) -> bool:
        return any(isinstance(step, Loop) for step in self.steps)


def note_last_uses(steps: Sequence[Step], kept: Collection[Port]) -> None:
    last = {port: step for step in steps for port in step.outputs}
    last |= {port: step for step in steps for port in step.inputs if port in last}
    for port in last.keys() - set(kept):
        last[port].last_uses.append(port)
