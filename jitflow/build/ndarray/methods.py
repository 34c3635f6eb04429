"""The attributes and methods of NumPy's arrays, on traced values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitflow.build.ndarray.dispatch import implements
from jitflow.build.ndarray.python_math import item
from jitflow.build.ndarray.sizes import shape_of, size_of
from jitflow.build.ndarray.values import Traced, apply, as_traced

_SAME_AS_FUNCTIONS = (
    "all any argmax argmin argsort astype clip conj conjugate cumprod cumsum diagonal dot max mean min nonzero prod "
    "ravel repeat round searchsorted squeeze std sum swapaxes take trace var"
)

ATTRIBUTES: dict[str, Callable[[Traced], Any]] = {
    "shape": shape_of,
    "size": size_of,
    "T": np.transpose,
    "mT": np.matrix_transpose,
    "real": np.real,
    "imag": np.imag,
    "itemsize": lambda x: x.dtype.itemsize,
    "nbytes": lambda x: size_of(x) * x.dtype.itemsize,
}


def _gathered(values: tuple[Any, ...]) -> Any:
    """Return the sizes or axes of a call, which may be `x.reshape(2, 3)` as well as `x.reshape((2, 3))`."""
    return values[0] if len(values) == 1 else values


def _sort(x: Traced, axis: int = -1, kind: str | None = None) -> None:
    x.overwrite(np.sort(x, axis))


def _fill(x: Traced, value: Any) -> None:
    x[...] = value


def _item(x: Traced, *position: Any) -> Any:
    return item(x if not position else np.ravel(x)[position[0]] if len(position) == 1 else x[position])


METHODS: dict[str, Any] = {name: getattr(np, name) for name in _SAME_AS_FUNCTIONS.split()}
_OWN_METHODS: dict[str, Any] = {
    "reshape": lambda x, *shape: np.reshape(x, _gathered(shape)),
    "transpose": lambda x, *axes: np.transpose(x, _gathered(axes) if axes else None),
    "flatten": lambda x: as_traced(np.ravel(x)).snapshot(),
    "copy": Traced.snapshot,
    "sort": _sort,
    "fill": _fill,
    "item": _item,
}
for _name, _builder in _OWN_METHODS.items():
    METHODS[_name] = getattr(np.ndarray, _name)
    implements(METHODS[_name], folds=_name == "item")(_builder)


def _method(function: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: apply(function, *args, **kwargs)


for _name, _getter in ATTRIBUTES.items():
    setattr(Traced, _name, property(_getter))
for _name, _function in METHODS.items():
    setattr(Traced, _name, _method(_function))
