"""NodeDef and AttrValue, to and from the values that `jitflow.ops.attrs` describes."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.errors import InvalidArgumentError
from jitflow.graph.spec import AttrPlaceholder, NodeSpec
from jitflow.ops.attrs import Attrs, FunctionAttr, ShapeAttr
from jitflow.protos import Message
from jitflow.protos.tensors import Allowance, decode_shape, decode_tensor, encode_shape, encode_tensor

_RECORDED_SHAPES = "_output_shapes"  # often stale, and slow to decode; shapes are inferred instead


class Decoder:
    """Decodes the nodes of one graph, or of one library."""

    def __init__(self) -> None:
        this = weakref.proxy(self)  # so that the table forms no cycle with its owner
        self._by_kind: dict[str, Callable[[Any], Any]] = {
            "b": bool,
            "i": int,
            "f": float,
            "s": lambda text: text.decode("utf-8", "surrogateescape"),
            "type": dtypes.from_code,
            "shape": lambda proto: ShapeAttr(decode_shape(proto)),
            "tensor": partial(decode_tensor, allowance=Allowance()),
            "func": lambda proto: FunctionAttr(proto.name, this.attrs(proto.attr)),
            "placeholder": AttrPlaceholder,
            "list": lambda proto: this._list(proto),
        }

    def node(self, proto: Message) -> NodeSpec:
        try:
            attrs = self.attrs(proto.attr)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"node '{proto.name}' ({proto.op}): {error.message}", proto.name) from None
        return NodeSpec(proto.name, proto.op, tuple(proto.input), attrs, proto.device)

    def attrs(self, protos: Message) -> dict[str, Any]:
        return {name: self.attr(protos[name]) for name in protos if name != _RECORDED_SHAPES}

    def attr(self, proto: Message) -> Any:
        kind = proto.WhichOneof("value")
        return self._by_kind[kind](getattr(proto, kind)) if kind else ()

    def _list(self, proto: Message) -> tuple[Any, ...]:
        return tuple([item for field, items in proto.ListFields() for item in map(self._by_kind[field.name], items)])


def decode_node(proto: Message) -> NodeSpec:
    return Decoder().node(proto)


def encode_node(spec: NodeSpec, proto: Message) -> None:
    proto.name, proto.op, proto.device = spec.name, spec.op, spec.device
    proto.input.extend(spec.inputs)
    try:
        encode_attrs(spec.attrs, proto.attr)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"node '{spec.name}' ({spec.op}) cannot be exported: {error}", spec.name) from None


def encode_attrs(attrs: Attrs, protos: Message) -> None:
    for name, value in attrs.items():
        encode_attr(value, protos[name])


def encode_attr(value: Any, proto: Message) -> None:
    if isinstance(value, tuple | list):
        proto.list.SetInParent()
        for item in value:
            kind = _kind_of(item)
            items = getattr(proto.list, kind)
            if kind in _FILLERS:
                _FILLERS[kind](item, items.add())
            else:
                items.append(_scalar(item))
    elif (kind := _kind_of(value)) in _FILLERS:
        _FILLERS[kind](value, getattr(proto, kind))
    else:
        setattr(proto, kind, _scalar(value))


def _kind_of(value: Any) -> str:
    for kind, classes in _CLASSES.items():
        if isinstance(value, classes):
            return kind
    raise TypeError(f"an attr cannot hold {value!r:.60}")


def _scalar(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode("utf-8", "surrogateescape")
    if isinstance(value, dtypes.DType):
        return value.code
    if isinstance(value, AttrPlaceholder):
        return value.name
    return value.item() if isinstance(value, np.generic) else value


def _encode_function_attr(value: FunctionAttr, proto: Message) -> None:
    proto.name = value.name
    encode_attrs(value.attrs, proto.attr)


_CLASSES: dict[str, type | tuple[type, ...]] = {
    "type": dtypes.DType,
    "b": (bool, np.bool_),
    "i": (int, np.integer),
    "f": (float, np.floating),
    "s": (str, bytes),
    "shape": ShapeAttr,
    "tensor": np.ndarray,
    "func": FunctionAttr,
    "placeholder": AttrPlaceholder,
}
_FILLERS: dict[str, Callable[[Any, Message], None]] = {
    "shape": lambda value, proto: encode_shape(value.dims, proto),
    "tensor": encode_tensor,
    "func": _encode_function_attr,
}
