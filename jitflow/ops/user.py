"""The definition of an op whose kernel is a user's function. The scheduler calls it; no pass ever does."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jitflow.convert import to_array
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import Attrs, Shape, ShapeAttr
from jitflow.ops.definition import OpDef
from jitflow.ops.signature import Arg, Signature
from jitflow.ops.static import Static, compatible, shape_text

INPUT_TYPES, OUTPUT_TYPES = "Tin", "Tout"  # the attrs by which a file tells a user op's dtypes
UNSUPPORTED_ATTR = "_lacking"  # says what it is about a node of an unknown op that jitflow lacks

_NUMPY_TYPES = frozenset([np.ndarray, *np.sctypeDict.values()])


def stated_dtypes(attrs: Attrs, name: str) -> tuple[DType, ...] | None:
    stated = attrs.get(name)
    return stated if isinstance(stated, tuple) and all(isinstance(each, DType) for each in stated) else None


class Declaration(NamedTuple):
    """The arguments of `@jf.op`."""

    dtypes: tuple[DType, ...]
    shapes: tuple[Shape, ...]
    gives_list: bool
    stateful: bool = True
    max_concurrency: int | None = None
    gradient: Callable[..., Any] | None = None


SuppliedOps = Mapping[str, Declaration | None]  # by op type; a bare function declares nothing


class UserOpDef(OpDef):
    # An async function that stands between the scheduler and the op, given the inputs and a way to call the op.
    supervisor: Callable[[Sequence[Any], Callable[[Sequence[Any]], Any]], Any] | None = None
    supervised: UserOpDef | None = None

    def __init__(self, name: str, function: Callable[..., Any], declared: Declaration) -> None:
        if not callable(function):
            raise InvalidArgumentError(f"the op '{name}' needs a function, not {function!r:.60}")
        outputs = tuple(Arg(f"output_{index}", dtype) for index, dtype in enumerate(declared.dtypes))
        signature = Signature((Arg("inputs", list_attr=INPUT_TYPES),), outputs, {})
        super().__init__(name, signature, "", function, stateful=declared.stateful)
        self.declared = declared
        self.is_async = True  # a plain function is awaited too, as it runs on a thread
        self.attr_kinds = signature.attr_kinds()
        is_plain = len(declared.dtypes) == 1 and declared.dtypes[0].itemsize
        self._usual_result = (declared.dtypes[0].dtype, declared.shapes[0]) if is_plain else None
        self.defaults = {OUTPUT_TYPES: declared.dtypes}

    def infer(self, inputs: Sequence[Static], attrs: Attrs) -> list[Static]:
        return [Static(shape) for shape in self.declared.shapes]

    @cached_property
    def parameters(self) -> inspect.Signature:
        try:
            return inspect.signature(self.kernel)
        except (TypeError, ValueError):  # a built-in function may not say
            return inspect.signature(lambda *inputs: None)

    def keywords(self, attrs: Attrs) -> dict[str, Any]:
        """Return the attrs that the function takes.

        A node from TensorFlow has some, such as T, that few functions want.
        """
        parameters = self.parameters.parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        return {
            name: value.dims if isinstance(value, ShapeAttr) else value
            for name, value in attrs.items()
            if name in parameters or (takes_all and name not in (INPUT_TYPES, OUTPUT_TYPES) and name[:1] != "_")
        }

    def arrays(self, returned: Any) -> list[Array]:
        """Return what the function returned, as one array for each output."""
        if type(returned) in _NUMPY_TYPES and (returned.dtype, returned.shape) == self._usual_result:
            return [returned]
        count = len(self.declared.dtypes)
        if count == 1 and not (self.declared.gives_list and isinstance(returned, list | tuple) and len(returned) == 1):
            return [self._array(returned, 0)]
        if count and not (isinstance(returned, list | tuple) and len(returned) == count):
            given = len(returned) if isinstance(returned, list | tuple) else f"a {type(returned).__name__}"
            raise InvalidArgumentError(f"the op must return {count} results in a tuple, but it returned {given}")
        return [self._array(returned[index], index) for index in range(count)]

    def _array(self, value: Any, index: int) -> Array:
        dtype, shape = self.declared.dtypes[index], self.declared.shapes[index]
        try:
            array = to_array(value, dtype)
            if shape != array.shape and not compatible(shape, array.shape):
                raise InvalidArgumentError(f"it has shape {shape_text(array.shape)}")
        except InvalidArgumentError as error:
            which = "the op's result" if len(self.declared.dtypes) == 1 else f"the op's result {index}"
            declared = f"{dtype}" + ("" if shape is None else f" of shape {shape_text(shape)}")
            raise InvalidArgumentError(f"{which} is declared as {declared}, but {error}") from None
        return array
