"""Kernel selection for a node of a stateful op or a list op."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.graph.node import Node
from jitflow.kernels.choice import Choice, register_kernel, register_kernel_where
from jitflow.kernels.params import Fields, fields
from jitflow.kernels.state import tensor_arrays, tensor_lists, variables, variant_sums
from jitflow.kernels.state.elements import ListParams
from jitflow.kernels.strings.selection import moving_strings
from jitflow.kernels.strings.spans import SPAN_BYTES
from jitflow.native.unit import Unit
from jitflow.ops.attrs import Shape
from jitflow.ops.state.layout import HAS_VALUE, STACK, TENSOR_ARRAY
from jitflow.ops.state.optimisers import OptimiserDef
from jitflow.ops.state.tensor_arrays import HANDLE_TYPES, options_of, source_number
from jitflow.ops.state.update_rules import DECREMENT, INCREMENT, Rule

_FLOATS = (dtypes.float32, dtypes.float64)
_NUMBERS = (*_FLOATS, dtypes.int32, dtypes.int64)

_unit: Callable[..., Unit] = cache(Unit)


@register_kernel("ReadVariableOp")
def _read(node: Node) -> Choice:
    return Choice(_unit(variables.read), fields(variables.ReadParams, dtype=node.attrs["dtype"].code, batch_dims=0))


@register_kernel("ResourceGather")
def _gather(node: Node) -> Choice | None:
    dtype, unit = node.attrs["dtype"], _unit(variables.gather, node.attrs["Tindices"].dtype.type)
    params = fields(variables.ReadParams, dtype=dtype.code, batch_dims=node.attrs["batch_dims"])
    return Choice(unit, params) if dtype.itemsize else None


@register_kernel("Assign AssignVariableOp")
def _assign(node: Node) -> Choice | None:
    return Choice(_unit(variables.assign)) if node._input_types[1].itemsize else None


def _update(node: Node, rule: Rule, allowed: tuple[DType, ...]) -> Choice | None:
    dtype = node._input_types[rule.gradient]
    if dtype not in allowed or set(node._input_types[rule.variables :]) != {dtype}:
        return None
    options = {name: node.attrs[name] for name in rule.options}
    loop = Unit("jitflow.codegen.state.updates:update_loop", rule, dtype.dtype.type, options)
    params = fields(variables.UpdateParams, loop=loop, variables=rule.variables, gradient=rule.gradient)
    return Choice(_unit(variables.update), params)


@register_kernel("AssignAdd AssignAddVariableOp AssignSub AssignSubVariableOp")
def _increment(node: Node) -> Choice | None:
    return _update(node, INCREMENT if node.op.startswith("AssignAdd") else DECREMENT, _NUMBERS)


# The emitted loop takes inputs of one dtype, which a step count is not.
@register_kernel_where(
    lambda op: isinstance(op, OptimiserDef) and not op.is_sparse and "global_step" not in op.rule.inputs
)
def _optimise(node: Node) -> Choice | None:
    assert isinstance(node._definition, OptimiserDef)
    return _update(node, node._definition.rule, _FLOATS)


@register_kernel(
    " ".join(f"{kind}Scatter{name}" for kind in ("", "Resource") for name in ("Update", "Add", "Sub", "Min", "Max"))
)
def _scatter(node: Node) -> Choice | None:
    dtype, operation = node._input_types[2], node.op.partition("Scatter")[2]
    if operation == "Update":
        return Choice(_unit(variables.scatter, None, operation)) if dtype.itemsize else None
    operation = f"Scatter{operation}" if operation in ("Min", "Max") else operation
    return Choice(_unit(variables.scatter, dtype.dtype.type, operation)) if dtype in _NUMBERS else None


def _rank_and_sizes(shape: Shape) -> dict[str, Any]:
    return {
        "rank": -1 if shape is None else len(shape),
        "sizes": [-1 if size is None else size for size in shape or ()],
    }


def _list_params(dtype: DType | None, shape: Shape = None, **values: int) -> Fields:
    """Return the `ListParams`, with 0 in each field that the op does not use."""
    elements = {"dtype": dtype.code, "itemsize": dtype.itemsize} if dtype else {}
    return fields(ListParams, **dict.fromkeys(ListParams.LAYOUT, 0) | elements | _rank_and_sizes(shape) | values)


def _on_list(
    operation: Callable[..., Any], kind: int, dtype: DType | None, shape: Shape = None, **values: int
) -> Choice:
    return Choice(_unit(tensor_arrays.on_list, operation, kind), _list_params(dtype, shape, **values))


def _versions(name: str) -> str:
    return " ".join(f"TensorArray{name}{version}" for version in HANDLE_TYPES)


@register_kernel("TensorArrayV2 TensorArrayV3")
def _create_array(node: Node) -> Choice:
    attrs = node.attrs
    has_same_shapes = node.op == "TensorArrayV3" and attrs["identical_element_shapes"]
    options = options_of(attrs["dynamic_size"], attrs["clear_after_read"], has_same_shapes)
    params = _list_params(attrs["dtype"], attrs["element_shape"].dims, options=options)
    return Choice(_unit(tensor_arrays.create_array), params)


@register_kernel("TensorArrayGradV2 TensorArrayGradV3")
def _gradient_array(node: Node) -> Choice:
    return _on_list(tensor_arrays.gradient, TENSOR_ARRAY, None, source=source_number(node.attrs["source"]))


@register_kernel(_versions("Size"))
def _array_size(node: Node) -> Choice:
    return _on_list(tensor_arrays.size, TENSOR_ARRAY, None)


@register_kernel(_versions("Read"))
def _read_array(node: Node) -> Choice:
    return _on_list(tensor_arrays.read, TENSOR_ARRAY, node.attrs["dtype"])


@register_kernel(_versions("Write"))
def _write_array(node: Node) -> Choice:
    return _on_list(tensor_arrays.write, TENSOR_ARRAY, node.attrs["T"])


@register_kernel(_versions("Scatter"))
def _scatter_array(node: Node) -> Choice | None:
    return _on_list(tensor_arrays.scatter, TENSOR_ARRAY, node.attrs["T"]) if node.attrs["T"].itemsize else None


@register_kernel(_versions("Gather"))
def _gather_array(node: Node) -> Choice | None:
    dtype, shape = node.attrs["dtype"], node.attrs["element_shape"].dims
    return _on_list(tensor_arrays.gather, TENSOR_ARRAY, dtype, shape) if dtype.itemsize else None


@register_kernel("StackV2")
def _create_stack(node: Node) -> Choice:
    return Choice(_unit(tensor_arrays.create_stack), _list_params(node.attrs["elem_type"]))


@register_kernel("StackPush StackPushV2 StackPop StackPopV2")
def _use_stack(node: Node) -> Choice:
    return _on_list(tensor_arrays.push if "Push" in node.op else tensor_arrays.pop, STACK, node._output_types[0])


# Each op's kernel, and whether it moves the elements' bytes.
_LIST_KERNELS: dict[str, tuple[Callable[[int], int], bool]] = {
    "EmptyTensorList": (tensor_lists.create, False),
    "TensorListReserve": (tensor_lists.create, False),
    "TensorListFromTensor": (tensor_lists.from_tensor, True),
    "TensorListGetItem": (tensor_lists.get_item, False),
    "TensorListSetItem": (tensor_lists.set_item, False),
    "TensorListPushBack": (tensor_lists.push_back, False),
    "TensorListPopBack": (tensor_lists.pop_back, False),
    "TensorListStack": (tensor_lists.stack, True),
    "TensorListGather": (tensor_lists.stack, True),
}


@register_kernel(" ".join(_LIST_KERNELS))
def _use_list(node: Node) -> Choice | None:
    (kernel, moves_bytes), dtype = _LIST_KERNELS[node.op], node.attrs["element_dtype"]
    values: dict[str, Any] = {
        "reserves": node.op == "TensorListReserve",
        "resizes": node.op == "TensorListSetItem" and node.attrs["resize_if_index_out_of_bounds"],
        "length": node.attrs["num_elements"] if node.op == "TensorListStack" else -1,
    }
    if not moves_bytes or dtype.itemsize:
        return Choice(_unit(kernel), _list_params(dtype, **values))
    if dtype is dtypes.string:
        return moving_strings(Choice(_unit(kernel), _list_params(dtype, itemsize=SPAN_BYTES, **values)))
    return None


@register_kernel("TensorListLength TensorListElementShape")
def _measure_list(node: Node) -> Choice:
    params = _list_params(node._output_types[0], gives_shape=node.op != "TensorListLength")
    return Choice(_unit(tensor_lists.measure), params)


@register_kernel("OptionalNone OptionalFromValue")
def _make_optional(node: Node) -> Choice:
    params = fields(tensor_lists.OptionalParams, options=0 if node.op == "OptionalNone" else HAS_VALUE)
    return Choice(_unit(tensor_lists.make_optional), params)


@register_kernel("OptionalGetValue")
def _open_optional(node: Node) -> Choice | None:
    types, shapes = node._output_types, node.attrs["output_shapes"]
    if len(types) != len(shapes):
        return None
    components = [
        fields(tensor_lists.Component, dtype=dtype.code, **_rank_and_sizes(shape.dims))
        for dtype, shape in zip(types, shapes, strict=True)
    ]
    return Choice(_unit(tensor_lists.open_optional), fields(tensor_lists.OpenParams, components=components))


@register_kernel("AddN:variant ZerosLike:variant")
def _combine_variants(node: Node) -> Choice:
    return Choice(_unit(variant_sums.add_lists if node.op == "AddN" else variant_sums.zeros_like_list))
