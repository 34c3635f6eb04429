"""The intrinsics with which `prelude.gradient` takes a derivative."""

from __future__ import annotations

from typing import Any, NamedTuple

from jitflow.autodiff.gradients import gradients
from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.values import Kind, Traced, as_traced, op
from jitflow.errors import OpError
from jitflow.functions.control.interpreter import Interpreter
from jitflow.functions.semantics import prelude
from jitflow.functions.semantics.table import converts
from jitflow.functions.state.kinds import kind_of
from jitflow.functions.state.values import Opaque
from jitflow.functions.transforms.nests import leaves_of, map_leaves


class GradientOptions(NamedTuple):
    argnums: int | tuple[int, ...]
    has_aux: bool
    with_value: bool


@converts(prelude.watch)
def _watch(interpreter: Interpreter, options: Opaque, args: tuple[Any, ...]) -> tuple[Any, Any, Any]:
    """Return the arguments with new tensors for the watched leaves, so that captures of the old ones are constants.

    Beside them are the watched arguments as they are now, in containers of their own, and the leaves handed out.
    """
    argnums, given = options.item.argnums, list(args)
    numbers = [argnums] if isinstance(argnums, int) else argnums
    if not all(-len(args) <= number < len(args) for number in numbers):
        raise TypeError(f"the gradient is with respect to argument {argnums}, but {len(args)} were given by position")
    for number in {number % len(args) for number in numbers}:
        given[number] = map_leaves(interpreter, _watched, args[number])
    chosen = tuple([given[number] for number in numbers])
    return tuple(given), map_leaves(interpreter, Traced.snapshot, chosen), tuple(leaves_of(interpreter, chosen))


def _watched(leaf: Traced) -> Traced:
    if leaf.dtype.kind not in "fc" and leaf.dtype.name != "bfloat16":
        raise TypeError(f"a gradient is with respect to floats, not {leaf.dtype}; write 3.0 for 3, or use astype")
    return Traced(op("Identity", leaf).value, leaf.kind, is_array=leaf.is_array)


@converts(prelude.differentiate)
def _differentiate(interpreter: Interpreter, settings: Opaque, result: Any, watched: Any, handed_out: Any) -> Any:
    options: GradientOptions = settings.item
    result = interpreter.settled(result)
    if options.has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError("with has_aux, the function must return a pair of its value and the rest")
    value = interpreter.settled(result[0] if options.has_aux else result)
    kind, leaves = kind_of(value), leaves_of(interpreter, watched)
    if kind is None or kind.ndim != 0 or (isinstance(value, Traced) and kind.dtype.kind in "biuc"):
        raise TypeError("a gradient is that of one real float; sum the result, or return the rest with has_aux=True")
    if any(x.is_array and (x.stale or x.value is not was.value) for x, was in zip(handed_out, leaves, strict=False)):
        raise ConversionError("the function changes an argument in place while it is differentiated; change a copy")
    try:
        found = iter(gradients(as_traced(value).tensor, [x.tensor for x in leaves], unconnected_gradients="zero"))
    except OpError as error:
        raise ConversionError(error.message) from None
    slopes = map_leaves(interpreter, lambda x: Traced(next(found), Kind(x.dtype, x.rank), is_array=x.is_array), watched)
    slopes = slopes[0] if isinstance(options.argnums, int) else slopes
    if options.with_value:
        return result, slopes
    return (slopes, result[1]) if options.has_aux else slopes
