"""Changes that make a valid call odd, large, or wrong."""

import math

import numpy as np

from jitflow import dtypes
from jitflow.ops.attrs import ShapeAttr
from tests.hardening.values import State

INTEGERS = (0, 1, -1, -2, 255, 2**16, 2**30, 2**31 - 1, -(2**31), 2**31, 2**32, 2**32 + 1, 2**46, 2**62, 2**63 - 1)
INTEGERS += (-(2**63), 1 - 2**63)
FLOATS = (math.nan, math.inf, -math.inf, 0.0, -0.0, -1.0, 0.5, 2.0**40)
WORDS = ("", "SAME", "VALID", "EXPLICIT", "NCHW", "NHWC", "REFLECT", "nearest", "utf-8", "\0é")
SIZES = (0, 0, 1, 2, 7, 8, 9, 15, 16, 17, 31, 33, 64, 65, 130, 257, 1025, 5000)
HUGE_SIZES = (2**20, 2**31 - 1, 2**31, 2**32 + 1, 2**40, 2**45)
_MOST_ELEMENTS = 60_000
_MADE_BY_PASSES = ("epilogue", "attention", "views", "blame")  # attrs that no file can give


def mutated(draw, made):
    """The call with a few changes to its inputs, to what its variables and lists hold, or to its attrs."""
    for _ in range(draw.choice(1, 1, 1, 2, 3)):
        if draw.int(0, 4) == 0:
            made = made._replace(attrs=_with_other_attr(draw, made.attrs))
        elif draw.int(0, 6) == 0:
            made = draw.choice(_with_other_type, _with_other_type, _with_other_state, _with_handles)(draw, made)
        else:
            arrays = iter(mutated_arrays(draw, _arrays_in(made.inputs)))
            made = made._replace(inputs=_refilled(made.inputs, arrays))
    return made


def mutated_arrays(draw, arrays):
    if not arrays:
        return arrays
    if draw.int(0, 2) == 0:
        return draw.choice(_resized, _resized, _resized, _hollowed, _of_higher_rank)(draw, arrays)
    place = draw.int(0, len(arrays) - 1)
    change = draw.choice(_with_other_elements, _with_other_elements, _with_other_shape)
    return [*arrays[:place], change(draw, arrays[place]), *arrays[place + 1 :]]


def _arrays_in(inputs):
    nested = ([x for step in each.steps for x in step[1]] if isinstance(each, State) else [each] for each in inputs)
    return [x for arrays in nested for x in arrays]


def _refilled(inputs, arrays):
    return [
        State(x.dtype, [(op, _refilled(others, arrays), attrs) for op, others, attrs in x.steps])
        if isinstance(x, State)
        else next(arrays)
        for x in inputs
    ]


def _repeated(x, shape):
    """`x`'s elements over and over in another shape, unless that is too large."""
    if math.prod(shape) > _MOST_ELEMENTS or math.prod(filter(None, shape)) > 2**46 or len(shape) > 30:
        return x
    items = x.ravel() if x.size else np.array([b"" if x.dtype == object else 0], x.dtype)
    return items[np.arange(math.prod(shape)) % items.size].reshape(shape)


def _substituted(draw, arrays, sizes):
    """A size changes wherever it occurs, and perhaps in vectors of sizes too, so the call often stays valid."""
    arrays = [_repeated(x, [sizes.get(size, size) for size in x.shape]) for x in arrays]
    for place, x in enumerate(arrays):
        if x.dtype.kind == "i" and 0 < x.size <= 8 and draw.flag():
            arrays[place] = np.array([sizes.get(item, item) for item in x.flat]).astype(x.dtype).reshape(x.shape)
    return arrays


def _some_size(draw, arrays):
    return draw.choice(*[size for x in arrays for size in x.shape] or [1])


def _resized(draw, arrays):
    return _substituted(draw, arrays, {_some_size(draw, arrays): draw.choice(*SIZES) for _ in range(draw.int(1, 2))})


def _hollowed(draw, arrays):
    """Only an empty tensor can have huge sizes."""
    huge = {_some_size(draw, arrays): draw.choice(*HUGE_SIZES) for _ in range(draw.int(1, 2))}
    return _substituted(draw, arrays, huge | {_some_size(draw, arrays): 0})


def _of_higher_rank(draw, arrays):
    ones, top = (1,) * draw.int(1, 9), max(x.ndim for x in arrays)
    longer = [x.dtype.kind == "i" and x.shape == (top,) for x in arrays]
    return [
        np.concatenate([np.array(ones, x.dtype), x]) if grows else _repeated(x, ones * (x.ndim == top) + x.shape)
        for x, grows in zip(arrays, longer, strict=True)
    ]


def _with_other_shape(draw, x):
    shape, axis = list(x.shape), draw.int(0, x.ndim - 1)
    size = shape[axis] if shape else 1
    shape[axis : axis + 1] = draw.choice(
        [], [0], [1], [size + 1], [abs(size - 1)], [2 * size], [1, size], [size, 1], [0, draw.choice(*HUGE_SIZES)]
    )
    return _repeated(x, draw.choice(shape, shape, shape, shape, shape, [], [x.size], x.shape[::-1]))


def _with_other_elements(draw, x):
    if not x.size:
        return _with_other_shape(draw, x)
    items = x.flatten()
    where = draw.choice(draw.int(0, x.size - 1), draw.int(0, x.size - 1), -1, slice(None))
    if x.dtype == object:
        items[where] = _damaged(draw, draw.choice(*items[:9]))
    elif x.dtype.kind in "iu":
        extreme = np.array(draw.choice(*INTEGERS)).astype(x.dtype) if draw.flag() else np.iinfo(x.dtype).max
        items[where] = draw.choice(extreme, items[where] + np.array(draw.choice(-7, -2, -1, 1, 2, 7)).astype(x.dtype))
    else:
        items[where] = np.array(draw.choice(*FLOATS)).astype(x.dtype)
    return items.reshape(x.shape)


def _damaged(draw, text):
    place = draw.int(0, len(text))
    noise = draw.choice(b"", b"\0", b"\1", b"\x7f", b"\xff" * draw.int(1, 11), b"\xff\xff\xff\x7f", draw.rng.bytes(2))
    head, tail = text[:place], text[place:]
    return draw.choice(b"", head, head + noise + tail, head + noise + tail[len(noise) :], text[:99] * 9)


def _with_other_attr(draw, attrs):
    names = [
        name for name, value in attrs.items() if not isinstance(value, dtypes.DType) and name not in _MADE_BY_PASSES
    ]
    return attrs | {name: _other_value(draw, attrs[name]) for name in [draw.choice(*names)]} if names else attrs


def _other_value(draw, value):
    match value:
        case bool():
            return not value
        case int():
            return draw.choice(draw.choice(*INTEGERS), np.clip(value, -99, 99).item() + draw.choice(-1, 1, 2))
        case float():
            return draw.choice(*FLOATS)
        case str():
            return draw.choice(*WORDS, value[1:], value[:-1], value[::-1])
        case ShapeAttr(dims):
            return ShapeAttr(draw.choice(None, (), (None,), (*(dims or ())[1:], draw.choice(*SIZES, *HUGE_SIZES))))
        case (_, *_):
            place = draw.int(0, len(value) - 1)
            other = (*value[:place], _other_value(draw, value[place]), *value[place + 1 :])
            return draw.choice(other, other, other, other, value[1:], value + value[-1:])
    return value


def _with_other_type(draw, made):
    names = [name for name, value in made.attrs.items() if isinstance(value, dtypes.DType) and value.itemsize]
    if not names:
        return made
    old, new = made.attrs[draw.choice(*names)], draw.choice(*[dtype for dtype in dtypes.ALL if dtype.itemsize])
    inputs = [x.real.astype(new) if isinstance(x, np.ndarray) and x.dtype == old.dtype else x for x in made.inputs]
    return made._replace(inputs=inputs, attrs={name: new if x is old else x for name, x in made.attrs.items()})


def _with_other_state(draw, made):
    """A handle to something of another kind, or the same input twice."""
    if not made.inputs:
        return made
    inputs, place = list(made.inputs), draw.int(0, len(made.inputs) - 1)
    strangers = draw.states() if isinstance(inputs[place], State) else []
    alike = [x for x in inputs + strangers if type(x) is type(inputs[place]) and x.dtype == inputs[place].dtype]
    inputs[place] = draw.choice(*alike)
    return made._replace(inputs=inputs)


def _with_handles(draw, made):
    """Lists and handles in place of tensors. The handle of an old TensorArray claims to be a string."""
    handle = draw.choice(*[state for state in draw.states() if not state.is_ref and state.dtype is not dtypes.resource])
    has_type = isinstance(made.attrs.get("T"), dtypes.DType)
    old = made.attrs["T"] if has_type else dtypes.string
    inputs = [handle if isinstance(x, np.ndarray) and x.dtype == old.dtype else x for x in made.inputs]
    return made._replace(inputs=inputs, attrs=made.attrs | ({"T": handle.dtype} if has_type else {}))
