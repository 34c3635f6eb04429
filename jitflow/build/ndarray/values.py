"""`Traced`, which stands for a NumPy array, a NumPy scalar or a Python number while a graph is built."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from jitflow import dtypes
from jitflow.build import nest
from jitflow.build.context import current_graph
from jitflow.build.core import call, convert_to_tensor, static_shape
from jitflow.build.ndarray.dispatch import BUILDERS, NEVER_FOLDED, ConversionError, name_of
from jitflow.build.tensor import Tensor
from jitflow.ops.maths.checked import CHECKED

TOO_LARGE = "the integer is too large for {}"

Bounds = tuple[int, int]


class Typing(Enum):
    """Whose rules a value follows."""

    NUMPY = auto()
    PYTHON = auto()  # a Python number, which NumPy's promotion treats as weakly typed
    EITHER = auto()  # a Python number on some paths and a NumPy scalar on others, so it gets the checks of both


class Kind(NamedTuple):
    dtype: np.dtype[Any]
    ndim: int | None
    typing: Typing = Typing.NUMPY


class View(NamedTuple):
    """How a view is read from its base, and how the base is rebuilt around new contents of the view."""

    read: Callable[[Traced], Any]
    write: Callable[[Traced, Traced], Any]
    key: tuple[Any, ...] | None = None  # the integers that select it, if it is `base[i, j]`


class NeedsValueError(ConversionError):
    """Python needs the actual value of `traced` here."""

    def __init__(self, traced: Traced, purpose: str) -> None:
        super().__init__(f"{purpose} must be known when the function is converted, but it is computed as it runs")
        self.traced = traced


if TYPE_CHECKING:
    # Operators and methods are added from tables, and NumPy's stubs do not know what `__array_function__` returns.
    _Dispatching = Any
else:
    _Dispatching = object


class Traced(_Dispatching):
    """Its contents are a tensor, a constant array, or a function that gives a tensor when one is first needed.

    An array can be written to. Views share their root's contents, and so see its writes as it sees theirs. `aliases`
    are other roots that may be the same memory, which a write makes `stale`: to read one of those is an error.
    """

    __array_priority__ = 1000
    base: Traced | None = None
    view: View
    made_at = 0  # of a view: the id that the graph's next node was to get
    stale: str | None = None
    bounds: Bounds | None = None  # of an integer, where they are narrower than its dtype's
    aliases: tuple[Traced, ...] = ()
    is_awaitable = False  # it is the result of an op that is a plain function, which may be awaited all the same
    _read_from: Any = None

    def __init__(self, contents: Any, kind: Kind, *, is_array: bool | None = None) -> None:
        self.contents = contents
        self.kind = kind
        self.dtype, self.rank, self.typing = kind
        self.is_array = kind.ndim != 0 if is_array is None else is_array

    @property
    def root(self) -> Traced:
        return self if self.base is None else self.base.root

    @property
    def value(self) -> Any:
        """Return the tensor or the constant array that it holds now."""
        if self.stale:
            raise ConversionError(self.stale)
        if self.base is None:
            return self.contents() if callable(self.contents) else self.contents
        root = self.root
        return self.contents if root.contents is self._read_from and not root.stale else self._read_again()

    def _read_again(self) -> Any:
        assert self.base is not None
        return as_traced(self.view.read(self.base)).value

    @property
    def tensor(self) -> Tensor:
        value = self.value
        return value if isinstance(value, Tensor) else convert_to_tensor(value)

    @property
    def is_constant(self) -> bool:
        return not callable(self.contents) and isinstance(self.value, np.ndarray)

    @property
    def ndim(self) -> int:
        if self.rank is None:
            raise ConversionError("the number of axes of this value is not known; give its op or placeholder a shape")
        return self.rank

    def viewed(self, view: View) -> Traced:
        """Return a view of this array."""
        first = as_traced(view.read(self))
        result = Traced(first.value, Kind(first.dtype, first.rank), is_array=True)
        result.base, result.view, result._read_from = self, view, self.root.contents
        result.made_at = current_graph()._next_id
        return result

    def overwrite(self, new: Any) -> None:
        """Replace the elements by those of `new`, which has the same shape and dtype."""
        if self.base is not None:
            self.base.overwrite(self.view.write(self.base, as_traced(new)))
            return
        self.contents = as_traced(new).value
        for alias in self.aliases:
            alias.stale = alias.stale or (
                "this value may share its memory with an array that has since been changed in place, depending on "
                "the path taken; make one of the two a .copy()"
            )

    def may_alias(self, other: Traced) -> None:
        """Note that this array may be the memory of `other`, and so of whatever that may be."""
        one = self.root
        for each in (other.root, *other.root.aliases):
            if one is not each and not any(alias is each for alias in one.aliases):
                one.aliases, each.aliases = (*one.aliases, each), (*each.aliases, one)

    def snapshot(self) -> Traced:
        """Return a copy that later writes do not reach."""
        return Traced(self.value, self.kind, is_array=True) if self.is_array else self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return apply(ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return apply(function, *args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return apply(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        apply(operator.setitem, self, key, value)

    def __len__(self) -> int:
        return operator.index(apply(len, self))

    def __iter__(self) -> Iterator[Any]:
        return iter([self[row] for row in range(len(self))])

    def _known(self, purpose: str) -> Any:
        if not self.is_constant:
            raise NeedsValueError(self, purpose)
        return self.value

    def __bool__(self) -> bool:
        return bool(self._known("this condition"))

    def __index__(self) -> int:
        return operator.index(self._known("this number"))

    def __float__(self) -> float:
        return float(self._known("this number"))

    def __array__(self, *_: Any, **__: Any) -> Any:
        return self._known("this array")

    def __hash__(self) -> NoReturn:
        raise NeedsValueError(self, "a key of a dict or a member of a set")

    def __repr__(self) -> str:
        return f"<traced {self.dtype} of rank {self.rank}>"

    if TYPE_CHECKING:  # `operators` and `methods` add these

        def __getattr__(self, name: str) -> Any: ...


def traced(tensor: Tensor, typing: Typing = Typing.NUMPY) -> Traced:
    shape = static_shape(tensor)
    return Traced(tensor, Kind(tensor.dtype.dtype, None if shape is None else len(shape), typing))


def constant(array: Any) -> Traced:
    """Return a traced array with these contents, which nothing else may go on to change."""
    if array.dtype.kind not in "biufcO" and array.dtype.name != "bfloat16":
        raise ConversionError(f"arrays of {array.dtype} are not supported")
    return Traced(array, Kind(array.dtype, array.ndim), is_array=True)


def as_traced(value: Any) -> Traced:
    """Return a traced value, a number, an array or a nested list of those as a traced value."""
    if isinstance(value, Traced):
        return value
    if isinstance(value, Tensor):
        return traced(value)
    if isinstance(value, np.ndarray):
        return constant(value)
    if isinstance(value, np.generic | bool | int | float | complex) and not isinstance(value, str | bytes):
        array = np.asarray(value)
        if array.dtype.kind == "O":
            raise ConversionError(TOO_LARGE.format("the 64 bits that a converted function computes with"))
        return Traced(array, Kind(array.dtype, 0, Typing.NUMPY if isinstance(value, np.generic) else Typing.PYTHON))
    if isinstance(value, list | tuple | range):
        return apply(np.array, value)
    raise TypeError(f"expected an array or a number, got {'None' if value is None else type(value).__name__}")


def is_numeric(value: Any) -> bool:
    return isinstance(value, Traced | np.number | np.bool_ | bool | int | float | complex)


def retyped(x: Traced, typing: Typing, bounds: Bounds | None = None) -> Traced:
    result = Traced(x.value, x.kind._replace(typing=typing), is_array=False)
    result.bounds = bounds
    return result


def op(name: str, *inputs: Any, **attrs: Any) -> Traced:
    """Return the first output of a new op. Traced inputs become tensors, and others go to the builder as they are."""
    return traced(call(name, *[x.tensor if isinstance(x, Traced) else x for x in inputs], **attrs))


def cast(value: Any, dtype: Any) -> Traced:
    """Return `value` in `dtype`, as `astype` does, but with no copy if it has that dtype already."""
    x, dtype = as_traced(value), np.dtype(dtype)
    if x.dtype == dtype:
        return x
    if x.is_constant:
        with np.errstate(all="ignore"):
            return Traced(x.value.astype(dtype), Kind(dtype, x.rank))
    return op("Cast", x, DstT=dtypes.as_dtype(dtype))


def checked(x: Any, has_failed: Any, message: str) -> Traced:
    """Return `x`, in a form that fails the run if `has_failed` holds."""
    x, has_failed = as_traced(x), as_traced(has_failed)
    if has_failed.is_constant and not has_failed.value.any():
        return x
    result = op(CHECKED, x, has_failed, message=message)
    return retyped(result, x.typing, x.bounds) if x.rank == 0 else result


def bounds_of(value: Any) -> Bounds:
    """Return the least and the greatest value that an integer may have."""
    if isinstance(value, int):
        return int(value), int(value)
    x = as_traced(value)
    if x.rank == 0 and x.is_constant:
        return int(x.value), int(x.value)
    return x.bounds or limits_of(x.dtype)


def limits_of(dtype: np.dtype[Any]) -> Bounds:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def apply(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Return what `function` gives for these arguments, among which traced values stand for arrays and numbers."""
    if (out := kwargs.pop("out", None)) is not None:
        (target,) = out if isinstance(out, tuple) else (out,)
        result = as_traced(apply(function, *args, **kwargs))
        if not np.can_cast(result.dtype, target.dtype, "same_kind"):
            raise TypeError(f"Cannot cast the result of {name_of(function)} from {result.dtype} to {target.dtype}")
        target[...] = result
        return target
    builder = BUILDERS.get(function)
    if function not in NEVER_FOLDED and all(x.is_constant for x in traced_among([args, kwargs])):
        return folded(function, args, kwargs)
    if builder is None:
        raise ConversionError(
            f"{name_of(function)} is not supported on values that are computed as the function runs; "
            "write it with other functions, or call it in a @jf.op"
        )
    try:
        _signature(builder).bind(*args, **kwargs)
    except TypeError as error:
        raise ConversionError(f"{name_of(function)} is not supported with these arguments: {error}") from None
    return builder(*args, **kwargs)


_signature = cache(inspect.signature)


def traced_among(structure: Any) -> Iterator[Traced]:
    for leaf in nest.flatten(structure):
        parts = (leaf.start, leaf.stop, leaf.step) if isinstance(leaf, slice) else (leaf,)
        yield from (part for part in parts if isinstance(part, Traced))


def folded(function: Any, args: Any, kwargs: Any) -> Any:
    """Call `function` itself on constants. It gets read-only arrays, so it can change none behind the graph's back."""
    given = [x for x in traced_among([args, kwargs]) if x.is_array]

    def wrapped(result: Any) -> Any:
        if not isinstance(result, np.ndarray):
            return result
        made = constant(result)
        for source in given:
            if np.may_share_memory(result, source.value):
                made.may_alias(source)
        return made

    args, kwargs = nest.map_leaves(_plain, (args, kwargs))
    try:
        with np.errstate(all="ignore"):
            return nest.map_leaves(wrapped, function(*args, **kwargs))
    except ValueError as error:
        if "read-only" in str(error):
            raise ConversionError(f"{name_of(function)} changes an array in place, which is not supported") from None
        raise


def _plain(value: Any) -> Any:
    if isinstance(value, slice):
        return slice(_plain(value.start), _plain(value.stop), _plain(value.step))
    if not isinstance(value, Traced):
        return value
    if not value.is_array:
        return value.value.item() if value.typing is Typing.PYTHON else value.value[()]
    view = value.value.view()
    view.flags.writeable = False
    return view
