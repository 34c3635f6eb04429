"""Kernels for TensorArrays and Stacks."""

from __future__ import annotations

from collections.abc import Callable

from jitflow import dtypes
from jitflow.kernels.arguments import index_in, integer_at, is_below
from jitflow.kernels.outputs import FLOAT32, INT32, abandon, give, output_of, set_integer
from jitflow.kernels.state.elements import (
    NANOSECONDS_AN_ELEMENT,
    add_floats,
    append,
    cut_into_rows,
    has_shape,
    is_float,
    is_known,
    list_params,
    new_shaped_sequence,
    new_zeros,
    remove_last,
    row_dims,
    slot_at,
    stack_elements,
    takes,
    takes_shape,
)
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, finish, input_of
from jitflow.native.containers import items_of, new_container, try_lock, unlock
from jitflow.native.language import inlined, routine
from jitflow.native.primitives import address_of
from jitflow.native.values import SHARED, Value, copy_of, is_reusable, new_scalar, release, release_any, retain
from jitflow.ops.state.layout import (
    ACCUMULATES,
    CLEARED,
    CLEARS,
    ELEMENT_SHAPE,
    FIRST,
    GROWS,
    SAME_SHAPES,
    SHAPE_ONLY,
    STACK,
    TENSOR_ARRAY,
    add_gradient,
    find_gradient,
    is_present,
    kind_of,
    length_of,
    new_outline,
    outline_of,
    put_item,
    referred_to,
    set_length,
    tags_of,
)

_RESOURCE = dtypes.resource.code


def on_list(operation: Callable[[int, int], int], kind: int) -> Callable[[int], int]:
    """Return a kernel that calls `operation(call, list)` on its first input, locked if need be. A dtype of 0 is any."""

    @routine
    def kernel(call: int) -> int:
        sequence = referred_to(input_of(call, 0))
        if kind_of(sequence) != kind or list_params(call).dtype not in (0, tags_of(sequence).dtype):
            return DECLINED
        if kind == TENSOR_ARRAY and Value(_flow(call)).rank:
            return DECLINED
        is_shared = Value(sequence).flags & SHARED
        if is_shared and not try_lock(sequence):
            return SUSPENDED
        status = operation(call, sequence)
        if is_shared:
            unlock(sequence)
        return status

    return kernel


@inlined
def _wanted_sizes(call: int) -> int:
    return address_of(list_params(call).sizes)


@inlined
def _flow(call: int) -> int:
    return input_of(call, Call(call).input_count - 1)


@inlined
def _pass_flow(call: int) -> int:
    give(call, Call(call).output_count - 1, retain(_flow(call)))
    return DONE


@routine
def create_array(call: int) -> int:
    context, length = Call(call).context, index_in(input_of(call, 0))
    if not claim_work(context, length):
        return SUSPENDED
    array = new_shaped_sequence(
        context, _RESOURCE, TENSOR_ARRAY, list_params(call).dtype, length, list_params(call).rank, _wanted_sizes(call)
    )
    if finish(call, array) != DONE:
        return DECLINED
    tags_of(array).options = list_params(call).options
    if Call(call).output_count > 1:
        flow = new_scalar(context, FLOAT32, 4)
        if not flow:
            return abandon(call, 1)
        set_integer(flow, 0, 0)
        give(call, 1, flow)
    return DONE


@inlined
def gradient(call: int, array: int) -> int:
    found = find_gradient(array, list_params(call).source)
    if not found:
        found = add_gradient(Call(call).context, array, list_params(call).source)
        if not found:
            return DECLINED
        tags_of(found).limit = tags_of(array).limit
    give(call, 0, retain(found))
    return _pass_flow(call) if Call(call).output_count > 1 else DONE


@inlined
def size(call: int, array: int) -> int:
    result = new_scalar(Call(call).context, INT32, 4)
    if result:
        set_integer(result, 0, length_of(array))
    return finish(call, result)


@inlined
def read(call: int, array: int) -> int:
    context, index = Call(call).context, index_in(input_of(call, 1))
    if not is_below(index, length_of(array)):
        return DECLINED
    item = element = items_of(array)[FIRST + index]
    if is_present(item):
        retain(element)
    elif item and Value(item).dtype == CLEARED:
        return DECLINED
    else:
        outline = item if item else items_of(array)[ELEMENT_SHAPE]
        element = new_zeros(context, list_params(call).dtype, list_params(call).itemsize, outline)
        if not element:
            return DECLINED
    left = outline_of(context, CLEARED, element) if tags_of(array).options & CLEARS else retain(element)
    if not left:
        release(context, element)
        return DECLINED
    put_item(context, array, FIRST + index, left)
    return finish(call, element)


@inlined
def _can_write(array: int, index: int, rank: int, dims: int) -> bool:
    """Return whether an element of this shape may go into an empty slot, or be added to the floats that are there."""
    tags = tags_of(array)
    if not is_below(index, length_of(array)):
        return index >= 0 and tags.options & GROWS != 0
    old = items_of(array)[FIRST + index]
    if not old:
        return True
    can_add = tags.options & ACCUMULATES != 0 and is_float(old)
    return (can_add or Value(old).dtype == SHAPE_ONLY) and has_shape(old, rank, dims)


@routine
def _make_room(context: int, array: int, index: int) -> bool:
    """Do all the allocating that a write needs, so that it cannot fail once begun."""
    if index >= length_of(array):
        return set_length(context, array, index + 1)
    old = items_of(array)[FIRST + index]
    if not is_present(old) or is_reusable(old):
        return True
    own = copy_of(context, old)
    if own:
        put_item(context, array, FIRST + index, own)
    return own != 0


@inlined
def _store(context: int, array: int, index: int, element: int) -> None:
    old = items_of(array)[FIRST + index]
    if is_present(old):
        add_floats(old, element)
    else:
        put_item(context, array, FIRST + index, retain(element))


@inlined
def _learn_shape(context: int, array: int, rank: int, dims: int) -> bool:
    if not tags_of(array).options & SAME_SHAPES or is_known(items_of(array)[ELEMENT_SHAPE]):
        return True
    outline = new_outline(context, SHAPE_ONLY, rank, dims)
    if outline:
        put_item(context, array, ELEMENT_SHAPE, outline)
    return outline != 0


@inlined
def write(call: int, array: int) -> int:
    context, index, element = Call(call).context, index_in(input_of(call, 1)), input_of(call, 2)
    rank, dims = Value(element).rank, address_of(Value(element).dims)
    if not takes(array, element) or not _can_write(array, index, rank, dims):
        return DECLINED
    if tags_of(array).options & ACCUMULATES and not claim_work(context, Value(element).size // 4):
        return SUSPENDED
    if not _make_room(context, array, index) or not _learn_shape(context, array, rank, dims):
        return DECLINED
    _store(context, array, index, element)
    return _pass_flow(call)


@inlined
def _is_ascending(indices: int) -> bool:
    """Return whether the indices ascend. Then none is repeated, which would need more checks."""
    result = Value(indices).rank == 1
    for place in range(1, Value(indices).size):
        result &= integer_at(indices, place - 1) < integer_at(indices, place)
    return result


@inlined
def scatter(call: int, array: int) -> int:
    context, indices, tensor = Call(call).context, input_of(call, 1), input_of(call, 2)
    count, rank, dims = Value(indices).size, Value(tensor).rank - 1, row_dims(tensor)
    if rank < 0 or Value(tensor).dims[0] != count or not _is_ascending(indices) or not takes_shape(array, rank, dims):
        return DECLINED
    is_valid = True
    for place in range(count):
        is_valid &= _can_write(array, integer_at(indices, place), rank, dims)
    if not is_valid:
        return DECLINED
    if not claim_work(context, count * NANOSECONDS_AN_ELEMENT):
        return SUSPENDED
    rows = new_container(context, _RESOURCE, count)
    is_ready = rows != 0 and cut_into_rows(call, tensor, Value(rows).data)
    for place in range(count):
        is_ready = is_ready and _make_room(context, array, integer_at(indices, place))
    is_ready = is_ready and (count == 0 or _learn_shape(context, array, rank, dims))
    for place in range(count if is_ready else 0):
        _store(context, array, integer_at(indices, place), items_of(rows)[place])
    release_any(context, rows)
    return _pass_flow(call) if is_ready else DECLINED


@inlined
def _can_gather(array: int, indices: int) -> bool:
    """Return whether native code can gather these elements.

    Zeros may stand for an element of known shape, but where reading does not clear, they would have to be kept.
    """
    clears = tags_of(array).options & CLEARS != 0
    is_valid = _is_ascending(indices) if clears else Value(indices).rank == 1
    for place in range(Value(indices).size):
        if not is_below(integer_at(indices, place), length_of(array)):
            return False
        item = slot_at(array, indices, place)
        is_valid &= is_present(item) or (clears and is_known(item if item else items_of(array)[ELEMENT_SHAPE]))
    return is_valid


@inlined
def gather(call: int, array: int) -> int:
    context, indices = Call(call).context, input_of(call, 1)
    if not _can_gather(array, indices):
        return DECLINED
    itemsize = list_params(call).itemsize
    status = stack_elements(call, array, indices, itemsize, list_params(call).rank, _wanted_sizes(call))
    if status != DONE or not tags_of(array).options & CLEARS:
        return status
    cleared = new_outline(context, CLEARED, Value(output_of(call)).rank - 1, row_dims(output_of(call)))
    if not cleared:
        return abandon(call, 1)
    for place in range(Value(indices).size):
        put_item(context, array, FIRST + integer_at(indices, place), retain(cleared))
    release(context, cleared)
    return DONE


@routine
def create_stack(call: int) -> int:
    max_size = input_of(call, 0)
    if Value(max_size).rank:
        return DECLINED
    stack = new_shaped_sequence(Call(call).context, _RESOURCE, STACK, list_params(call).dtype, 0, -1, 0)
    if stack:
        tags_of(stack).limit = integer_at(max_size, 0)
    return finish(call, stack)


@inlined
def push(call: int, stack: int) -> int:
    element = input_of(call, 1)
    return finish(call, retain(element)) if append(Call(call).context, stack, element) else DECLINED


@inlined
def pop(call: int, stack: int) -> int:
    return finish(call, remove_last(Call(call).context, stack) if length_of(stack) else 0)
