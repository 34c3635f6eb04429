"""Gradients of TensorArrays, TensorLists and Optionals.

A list's gradient is a list, in which an element that was never set is zero. A TensorArray's gradient is a second array
in which writes add up; the gradient of a flow only orders the uses of that array.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.gradients.terms import Applied, Call, Forward, Gradients, Item, Term, Zeros, int64, ops, rule, span

_FLOW = np.float32(0)


def _versions(name: str) -> str:
    return f"TensorArray{name} TensorArray{name}V2 TensorArray{name}V3"


def _on_gradient_array(node: Applied, name: str, after: Term, *inputs: Any, **attrs: Any) -> Term:
    version = node.op[-2:] if node.op[-1].isdigit() else ""
    array = Call(f"TensorArrayGrad{version}", [node.x, _FLOW], {"source": node.source}, after)
    return Call(f"TensorArray{name}{version}", [array, *inputs], attrs)


@rule(f"{_versions('Read')} {_versions('Gather')} TensorArrayPack")
def _take(node: Applied, dy: Term) -> Gradients:
    places = node.inputs[1:-1]
    name = "Write" if "Read" in node.op else "Scatter" if places else "Unpack"
    return [None, *[None] * len(places), _on_gradient_array(node, name, dy, *places, dy, _FLOW)]


@rule(_versions("Write"))
def _write(node: Applied, flow: Term) -> Gradients:
    _, index, value, _ = node.inputs
    return [None, None, _on_gradient_array(node, "Read", flow, index, flow, dtype=value.dtype), flow]


@rule(f"{_versions('Scatter')} TensorArrayUnpack")
def _scatter(node: Applied, flow: Term) -> Gradients:
    _, *places, value, _ = node.inputs
    indices, row = places[0] if places else span(0, value.shape[0]), ShapeAttr(value.dims and value.dims[1:])
    rows = _on_gradient_array(node, "Gather", flow, indices, flow, dtype=value.dtype, element_shape=row)
    return [None, *[None] * len(places), rows, flow]


@rule(_versions("Concat"))
def _concat(node: Applied, dy: Term, _: Term) -> Gradients:
    return [None, _on_gradient_array(node, "Split", dy, dy, node.outputs[1], _FLOW)]


@rule(_versions("Split"))
def _split(node: Applied, flow: Term) -> Gradients:
    return [None, _on_gradient_array(node, "Concat", flow, flow, dtype=node.inputs[1].dtype), None, flow]


def _like(x: Forward) -> dict[str, Any]:
    return {"element_dtype": x.dtype}


@rule("TensorListPushBack")
def _push(node: Applied, dlist: Term) -> Gradients:
    return ops.TensorListPopBack(dlist, node.inputs[1].shape, **_like(node.inputs[1])).outputs(2)


@rule("TensorListPopBack")
def _pop(node: Applied, dlist: Term, dy: Term) -> Gradients:
    return [ops.TensorListPushBack(dlist, dy)]


@rule("TensorListGetItem")
def _get_item(node: Applied, dy: Term) -> Gradients:
    return [Item(node.inputs[1], dy)]


def _resized_back(node: Applied, dlist: Term) -> Term:
    return ops.TensorListResize(dlist, node.x.length)


@rule("TensorListSetItem")
def _set_item(node: Applied, dlist: Term) -> Gradients:
    _, index, item = node.inputs
    ditem = ops.TensorListGetItem(dlist, index, item.shape, **_like(item))
    # Once the element has been read, nothing else holds the list, so it is changed in place.
    rest = Call("TensorListSetItem", [dlist, index, Zeros(item)], after=ditem)
    return [_resized_back(node, rest) if node.attrs["resize_if_index_out_of_bounds"] else rest, None, ditem]


@rule("TensorListFromTensor")
def _from_tensor(node: Applied, dlist: Term) -> Gradients:
    return [ops.Reshape(ops.TensorListStack(dlist, node.x.shape[1:], **_like(node.x)), node.x.shape)]


@rule("TensorListStack")
def _stack(node: Applied, dy: Term) -> Gradients:
    return [ops.TensorListFromTensor(dy, -1)]


@rule("TensorListGather")
def _gather(node: Applied, dy: Term) -> Gradients:
    places = ops.Unique(ops.Reshape(node.inputs[1], [-1]))
    summed = ops.UnsortedSegmentSum(dy, places.output(1), ops.Size(places))
    return [ops.TensorListScatterV2(summed, places, -1, node.x.length)]


def _gathered(dlist: Term, rows: Forward, indices: Term) -> Term:
    return ops.TensorListGather(dlist, indices, rows.shape[1:], **_like(rows))


@rule("TensorListScatter TensorListScatterV2")
def _list_scatter(node: Applied, dlist: Term) -> Gradients:
    return [_gathered(dlist, *node.inputs[:2])]


@rule("TensorListScatterIntoExistingList")
def _scatter_into(node: Applied, dlist: Term) -> Gradients:
    _, rows, indices = node.inputs
    rest = ops.TensorListScatterIntoExistingList(dlist, Zeros(rows), indices)
    return [_resized_back(node, rest), _gathered(dlist, rows, indices)]


@rule("TensorListConcat TensorListConcatV2")
def _list_concat(node: Applied, dy: Term, _: Term) -> Gradients:
    return [ops.TensorListSplit(dy, -1, node.outputs[1])]


@rule("TensorListSplit")
def _list_split(node: Applied, dlist: Term) -> Gradients:
    shape = ops.ConcatV2([-1], node.x.shape[1:], 0)
    return [ops.TensorListConcatV2(dlist, shape, int64(node.inputs[2]), **_like(node.x))]


@rule("TensorListResize")
def _resize(node: Applied, dlist: Term) -> Gradients:
    return [_resized_back(node, dlist)]


@rule("OptionalFromValue")
def _wrap(node: Applied, doptional: Term) -> Gradients:
    types, shapes = tuple(x.dtype for x in node.inputs), tuple(ShapeAttr(x.dims) for x in node.inputs)
    return ops.OptionalGetValue(doptional, output_types=types, output_shapes=shapes).outputs(len(types))


@rule("OptionalGetValue")
def _unwrap(node: Applied, *dys: Term) -> Gradients:
    return [ops.OptionalFromValue(*dys)]
