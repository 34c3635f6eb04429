"""Feeds and fetches that are on a GPU. They bypass the executor, whose own feed or fetch is then only a flag."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from jitflow import dtypes
from jitflow.cuda.gpu import Gpu
from jitflow.cuda.interface import adopted, handed_over
from jitflow.cuda.launchers.table import Call, launcher
from jitflow.cuda.memory import Operand, Tensor
from jitflow.errors import InvalidArgumentError
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, Port
from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.definition import OpDef
from jitflow.ops.static import scalar_shape
from jitflow.passes.edits import add_in_place_of


@dataclass
class Exchange:
    """One run's GPU arrays, by the number of their feed or fetch."""

    feeds: Mapping[int, Any]
    fetches: dict[int, Any] = field(default_factory=dict)
    gpus: set[Gpu] = field(default_factory=set)

    async def settle(self) -> None:
        """Wait until no queued kernel reads or writes these arrays, so that the user may."""
        for gpu in self.gpus:
            gpu.keep_while_queued(self.feeds)  # even if this wait is cancelled
            gpu.handles.sweep()
        for gpu in self.gpus:
            await gpu.off_loop(gpu.wait_for_stream)


EXCHANGE: ContextVar[Exchange] = ContextVar("jitflow_gpu_exchange")


def _only_launched(*_: Any) -> None:
    raise InvalidArgumentError("this op runs only on a GPU")


_FEED = OpDef("_Feed", "flag: bool -> output: T", "", _only_launched, lambda _, *, shape: shape.dims, stateful=True)
_FETCH = OpDef("_Fetch", "input: T -> flag: bool", "", _only_launched, scalar_shape, stateful=True)


@launcher(_FEED.name, host=(0,), is_async=True)
async def _feed(call: Call, _: Any) -> list[Tensor]:
    exchange, gpu = EXCHANGE.get(), call.variables.gpu
    exchange.gpus.add(gpu)
    return [await gpu.off_loop(adopted, gpu, exchange.feeds[call.attrs["index"]])]


@launcher(_FETCH.name, measures=True, is_async=True)
async def _fetch(call: Call, x: Operand) -> list[bool]:
    exchange, gpu = EXCHANGE.get(), call.variables.gpu
    exchange.gpus.add(gpu)
    exchange.fetches[call.attrs["index"]] = await gpu.off_loop(handed_over, gpu, x)
    return [True]


def route_through_gpus(graph: DataflowGraph, feeds: Mapping[int, str], fetches: Mapping[int, str]) -> None:
    """Change a plan's graph, in place, for the feeds and fetches that are on these devices."""
    graph._custom_ops |= {_FEED.name: _FEED, _FETCH.name: _FETCH}
    for end in graph.nodes:
        if end.op == "_Arg" and end.attrs["index"] in feeds:
            flag = _flag_for(end, [], feeds[end.attrs["index"]])
            fed = _add(flag, _FEED.name, [Port(flag, 0)], end.attrs, flag._assigned_device)
            graph._replace_uses(end, Port(fed, 0))
            graph.remove_node(end)
        elif end.op == "_Retval" and end.attrs["index"] in fetches:
            kept = _add(end, _FETCH.name, end.inputs, end.attrs, fetches[end.attrs["index"]])
            _flag_for(end, [Port(kept, 0)], kept._assigned_device)
            graph.remove_node(end)


def _flag_for(end: Node, inputs: list[Port], device: str) -> Node:
    return _add(end, end.op, inputs, {**end.attrs, "T": dtypes.bool_, "shape": ShapeAttr(())}, device)


def _add(original: Node, op: str, inputs: list[Port], attrs: dict[str, Any], device: str) -> Node:
    node = add_in_place_of(original, op, inputs, attrs, original.control_inputs)
    node._assigned_device = device
    return node
