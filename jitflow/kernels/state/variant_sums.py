"""AddN and ZerosLike on lists of floats, which the gradient of a loop runs in each iteration."""

from __future__ import annotations

from jitflow.kernels.state.elements import NANOSECONDS_AN_ELEMENT, add_floats, is_float, new_zeros
from jitflow.native.calls import DECLINED, SUSPENDED, Call, claim_work, finish, input_of
from jitflow.native.containers import items_of
from jitflow.native.language import inlined, routine
from jitflow.native.values import Value, copy_of, is_reusable, release_any, retain, same_shape
from jitflow.ops.state.layout import (
    ELEMENT_SHAPE,
    FIRST,
    TENSOR_LIST,
    copy_sequence,
    kind_of,
    length_of,
    put_item,
    tags_of,
)


@inlined
def _are_alike(first: int, other: int) -> bool:
    if kind_of(other) != TENSOR_LIST or length_of(other) != length_of(first):
        return False
    shape, other_shape = items_of(first)[ELEMENT_SHAPE], items_of(other)[ELEMENT_SHAPE]
    has_same_shape = same_shape(shape, other_shape) if shape and other_shape else shape == other_shape
    return has_same_shape and tags_of(other).dtype == tags_of(first).dtype


@inlined
def _add_element(context: int, total: int, slot: int, element: int) -> bool:
    old = items_of(total)[slot]
    if not old:
        put_item(context, total, slot, retain(element))
        return True
    if not is_float(old) or not same_shape(old, element):
        return False
    if not is_reusable(old):
        old = copy_of(context, old)
        if not old:
            return False
        put_item(context, total, slot, old)
    add_floats(old, element)
    return True


@inlined
def _unlimited_copy(context: int, tensors: int) -> int:
    copy = copy_sequence(context, tensors)
    if copy:
        tags_of(copy).limit = -1
    return copy


@routine
def add_lists(call: int) -> int:
    context, first = Call(call).context, input_of(call, 0)
    for place in range(Call(call).input_count):
        if kind_of(first) != TENSOR_LIST or not _are_alike(first, input_of(call, place)):
            return DECLINED
    if not claim_work(context, length_of(first) * NANOSECONDS_AN_ELEMENT):
        return SUSPENDED
    total = _unlimited_copy(context, first)
    for place in range(1, Call(call).input_count if total else 0):
        for slot in range(FIRST, FIRST + length_of(total)):
            element = items_of(input_of(call, place))[slot]
            if element and not _add_element(context, total, slot, element):
                release_any(context, total)
                return DECLINED
    return finish(call, total)


@routine
def zeros_like_list(call: int) -> int:
    """Give a list of zeros. Elements of one shape share their zeros."""
    context, tensors, zeros = Call(call).context, input_of(call, 0), 0
    if kind_of(tensors) != TENSOR_LIST:
        return DECLINED
    if not claim_work(context, length_of(tensors) * NANOSECONDS_AN_ELEMENT):
        return SUSPENDED
    result = _unlimited_copy(context, tensors)
    for slot in range(FIRST, FIRST + length_of(tensors) if result else 0):
        element = items_of(tensors)[slot]
        if not element:
            continue
        if zeros and same_shape(zeros, element):
            retain(zeros)
        else:
            zeros = new_zeros(context, Value(element).dtype, Value(element).itemsize, element)
        if not zeros:
            release_any(context, result)
            return DECLINED
        put_item(context, result, slot, zeros)
    return finish(call, result)
