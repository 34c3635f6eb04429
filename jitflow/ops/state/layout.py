"""How variables and lists use a container. NumPy kernels and native kernels both work through these routines."""

from __future__ import annotations

from jitflow.native.containers import Container, items_of, new_container, resize_container, share
from jitflow.native.language import Struct, inlined, routine
from jitflow.native.primitives import address_of, atomic_load, words
from jitflow.native.values import CONTAINER, SHARED, Value, copy_of, new_descriptor, owner_of, release_any, retain

# What a container is. A REFERENCE is the `&string` through which old graphs reach a stack, a queue or a table.
REF_VARIABLE, RESOURCE_VARIABLE, REFERENCE, TENSOR_ARRAY, STACK, TENSOR_LIST, OPTIONAL, CLOSED = range(1, 9)

# The items of a variable's cell.
VALUE, NAME, OWNER, DECLARED_SHAPE, CELL_ITEMS = range(5)

# The items of a list of any kind: an outline of its elements, a TensorArray's gradient arrays, and then the elements.
ELEMENT_SHAPE, GRADIENTS, FIRST = range(3)

# A TensorArray's options.
GROWS, CLEARS, SAME_SHAPES, ACCUMULATES = 1, 2, 4, 8
HAS_VALUE = 1  # an Optional's only option

# An outline is a descriptor with no elements, in which a size of -1 is unknown. Its dtype is one of these.
SHAPE_ONLY, CLEARED = -1, -2

_TAGS_OFFSET = Container.LAYOUT["tags"].offset


class Tags(Struct):
    kind: int
    dtype: int  # of the elements
    options: int
    limit: int  # the most elements that a Stack or a TensorList takes, or -1
    source: int  # tells the gradient arrays of one TensorArray apart


@inlined
def tags_of(container: int) -> Tags:
    return Tags(container + _TAGS_OFFSET)


@inlined
def kind_of(handle: int) -> int:
    """Return a container's kind, or 0 for any other value."""
    return tags_of(handle).kind if Value(handle).flags & CONTAINER else 0


@inlined
def is_reference(handle: int) -> bool:
    """Return whether a value has to be read before it goes to an input that does not take references."""
    return kind_of(handle) == REF_VARIABLE or kind_of(handle) == REFERENCE


@inlined
def referred_to(handle: int) -> int:
    return items_of(handle)[VALUE] if kind_of(handle) == REFERENCE else handle


@inlined
def put_item(context: int, container: int, slot: int, item: int) -> None:
    """Store a reference, which the container takes over, in place of the old item."""
    if Value(container).flags & SHARED:
        share(item)
    old = items_of(container)[slot]
    items_of(container)[slot] = item
    if old:
        release_any(context, old)


@inlined
def is_writable(cell: int) -> bool:
    """Return whether a locked variable's value may be changed in place.

    The load is atomic to follow other threads' reads.
    """
    return tags_of(cell).kind == REF_VARIABLE or atomic_load(items_of(cell)[VALUE]) == 1


@inlined
def steady(context: int, tensor: int) -> int:
    """Return a reference to a tensor that no update will change, for views: a copy, if it may be a ref variable's."""
    return copy_of(context, tensor) if Value(owner_of(tensor)).flags & SHARED else retain(tensor)


@routine
def new_outline(context: int, meaning: int, rank: int, dims: int) -> int:
    handle = new_descriptor(context, meaning, 1, rank, 0)
    if handle:
        Value(handle).size = 0
        for axis in range(rank):
            Value(handle).dims[axis] = words(dims)[axis]
    return handle


@inlined
def outline_of(context: int, meaning: int, model: int) -> int:
    return new_outline(context, meaning, Value(model).rank, address_of(Value(model).dims))


@inlined
def is_present(item: int) -> bool:
    """Return whether a list's slot holds an element, not nothing or an outline."""
    return item != 0 and Value(item).dtype > 0


@inlined
def length_of(sequence: int) -> int:
    return Container(sequence).count - FIRST


@inlined
def set_length(context: int, sequence: int, length: int) -> bool:
    return resize_container(context, sequence, FIRST + length) != 0


@routine
def new_sequence(context: int, handle_type: int, kind: int, dtype: int, length: int) -> int:
    """Return a list with no limit, no options and empty slots; 0 if memory has run out."""
    sequence = new_container(context, handle_type, FIRST + length)
    if sequence:
        tags = tags_of(sequence)
        tags.kind, tags.dtype, tags.limit = kind, dtype, -1
    return sequence


@routine
def copy_sequence(context: int, source: int) -> int:
    """Return a TensorList or an Optional with the same elements, or 0."""
    old = tags_of(source)
    copy = new_sequence(context, Value(source).dtype, old.kind, old.dtype, length_of(source))
    if copy:
        tags_of(copy).limit = old.limit
        tags_of(copy).options = old.options
        for slot in range(Container(source).count):
            item = items_of(source)[slot]
            items_of(copy)[slot] = retain(item) if item else 0
    return copy


@routine
def find_gradient(forward: int, source: int) -> int:
    """Return the gradient array that a TensorArray keeps for this source, borrowed; 0 if it has none."""
    gradients = items_of(forward)[GRADIENTS]
    for slot in range(FIRST, Container(gradients).count if gradients else 0):
        if tags_of(items_of(gradients)[slot]).source == source:
            return items_of(gradients)[slot]
    return 0


@routine
def add_gradient(context: int, forward: int, source: int) -> int:
    """Return a gradient array as `find_gradient` does, but make it if need be.

    It has an outline for each element written. The result is 0 if memory has run out.
    """
    handle_type, length = Value(forward).dtype, length_of(forward)
    if not items_of(forward)[GRADIENTS]:
        put_item(context, forward, GRADIENTS, new_sequence(context, handle_type, STACK, handle_type, 0))
    gradients = items_of(forward)[GRADIENTS]
    gradient = new_sequence(context, handle_type, TENSOR_ARRAY, tags_of(forward).dtype, length)
    if not gradients or not gradient or not _copy_outlines(context, forward, gradient):
        release_any(context, gradient)
        return 0
    if not set_length(context, gradients, length_of(gradients) + 1):
        release_any(context, gradient)
        return 0
    tags_of(forward).options &= ~GROWS
    tags_of(gradient).options = tags_of(forward).options | ACCUMULATES
    tags_of(gradient).source = source
    put_item(context, gradients, Container(gradients).count - 1, gradient)
    return gradient


@routine
def _copy_outlines(context: int, forward: int, gradient: int) -> bool:
    for slot in range(Container(forward).count):
        model = items_of(forward)[slot]
        if model and slot != GRADIENTS:
            items_of(gradient)[slot] = outline_of(context, SHAPE_ONLY, model)
            if not items_of(gradient)[slot]:
                return False
    return True
