"""Ops that combine a tensor from each of several devices, and give each device the result."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from jitflow.build.core import (
    TensorLike,
    call,
    composite,
    convert_alike,
    convert_to_tensor,
    is_provisional,
    static_shape,
)
from jitflow.build.scoping import colocate_with, device
from jitflow.build.tensor import Tensor
from jitflow.errors import InvalidArgumentError
from jitflow.graph.devices import parse_device
from jitflow.graph.inference import static_of
from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.flow.collectives import BROADCAST_RECEIVE, BROADCAST_SEND, GATHER, RANK_ATTR, REDUCE
from jitflow.ops.static import compatible, shape_text

_REDUCTIONS = {"sum": "Add", "mean": "Add", "prod": "Mul", "min": "Min", "max": "Max"}


@composite
def all_reduce(tensors: Sequence[TensorLike], op: str = "sum", name: str | None = None) -> list[Tensor]:
    """Return the "sum", "mean", "prod", "min" or "max" of the tensors, element by element, on the device of each."""
    if op not in _REDUCTIONS:
        raise InvalidArgumentError(f"op must be one of {', '.join(map(repr, _REDUCTIONS))}, not {op!r}")
    attrs = {"merge_op": _REDUCTIONS[op], "final_op": "Div" if op == "mean" else "Id", "subdiv_offsets": (0,)}
    return _on_each_device(REDUCE, _members(tensors, first_axis=0), attrs, name)


@composite
def all_gather(tensors: Sequence[TensorLike], name: str | None = None) -> list[Tensor]:
    """Return the tensors joined along axis 0, in the order given, on the device of each."""
    members = _members(tensors, first_axis=1)
    if any(static_shape(member) == () for member in members):
        raise InvalidArgumentError("all_gather joins along axis 0, which a scalar lacks; use jf.expand_dims")
    return _on_each_device(GATHER, members, {"shape": ShapeAttr(None)}, name)


@composite
def broadcast(tensor: TensorLike, devices: Sequence[str], name: str | None = None) -> list[Tensor]:
    """Return the tensor on each of `devices`."""
    if isinstance(devices, str) or not devices:
        raise InvalidArgumentError(f"devices must be a list of one or more device names, not {devices!r}")
    source = convert_to_tensor(tensor)
    specs = [parse_device(target) for target in devices]
    sender = specs.index(own) if (own := parse_device(source.device)) in specs else 0
    attrs = _keys(source, len(devices)) | {"shape": ShapeAttr(None if is_provisional(source) else source.shape)}
    results = []
    for rank, target in enumerate(devices):
        with device(None), device(target):
            op, inputs = (BROADCAST_SEND, [source]) if rank == sender else (BROADCAST_RECEIVE, [])
            results.append(call(op, *inputs, name=name, T=source.dtype, **attrs, **{RANK_ATTR: rank}))
    return results


def _members(tensors: Sequence[TensorLike], first_axis: int) -> list[Tensor]:
    """Return the members' tensors, whose shapes must agree from `first_axis` on."""
    if not isinstance(tensors, list | tuple) or not tensors:
        raise InvalidArgumentError(f"expected a list with a tensor for each device, not {tensors!r:.60}")
    first, *others = members = convert_alike(*tensors)
    for other in others:
        a, b = (static_of(member._port).shape for member in (first, other))
        if first.dtype is not other.dtype or not compatible(a and a[first_axis:], b and b[first_axis:]):
            message = (
                f"'{first.name}' is {first.dtype} {shape_text(a)}, but '{other.name}' is {other.dtype} {shape_text(b)}"
            )
            raise InvalidArgumentError(message, other.node.name)
    return members


def _on_each_device(op: str, members: list[Tensor], attrs: dict[str, Any], name: str | None) -> list[Tensor]:
    attrs = attrs | _keys(members[0], len(members))
    results = []
    for rank, member in enumerate(members):
        with _beside(member):
            results.append(call(op, member, name=name, **attrs, **{RANK_ATTR: rank}))
    return results


def _keys(first: Tensor, size: int) -> dict[str, Any]:
    """Return a collective's keys. They are hashed, so that a clash with those of an imported graph is most unlikely."""
    key = zlib.crc32(f"{first.name} {first.graph._revision}".encode()) >> 1
    return {"group_size": size, "group_key": key, "instance_key": key}


def _beside(tensor: Tensor) -> AbstractContextManager[None]:
    return device(tensor.device) if tensor.device else colocate_with(tensor)
