"""Compares gradients with finite differences."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.autodiff.gradients import gradients
from jitflow.build import nest
from jitflow.build.core import convert_to_tensor
from jitflow.build.graph import Graph
from jitflow.build.sources import placeholder
from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.session.api.session import Session

_MOST_ELEMENTS = 64  # a larger input is checked along random directions
_DIRECTIONS = 8


async def check_gradients(
    function: Callable[..., Any],
    *inputs: Any,
    order: int = 1,
    step: float | None = None,
    tolerance: float | None = None,
    static_shapes: bool = True,
    directions: int | None = None,
    seed: int = 0,
    jit: str = "off",
    **session_options: Any,
) -> None:
    """Raise AssertionError if the gradients of `function`, which builds ops, differ from central differences.

    `inputs` are arrays, best of float64; those of floats are differentiated by. `order=2` also checks the gradients
    of the gradients. Without `static_shapes`, the graph is built knowing only the inputs' ranks. Each element
    of a small input is moved in turn, unless a number of random `directions` is given, which is quicker.
    """
    arrays, rng = [np.asarray(value) for value in inputs], np.random.default_rng(seed)
    varied = [place for place, array in enumerate(arrays) if array.dtype.kind in "fc"]
    if not varied:
        raise InvalidArgumentError("check_gradients needs an input of floats")
    with Graph() as graph:
        feeds = [placeholder(a.dtype, a.shape if static_shapes else [None] * a.ndim) for a in arrays]
        xs = [feeds[place] for place in varied]
        ys = [y for y in map(convert_to_tensor, nest.flatten(function(*feeds))) if y.dtype.kind in "fc"]
    is_double = all(tensor.dtype in (dtypes.float64, dtypes.complex128) for tensor in [*xs, *ys])
    step, tolerance = step or (1e-6 if is_double else 1e-2), tolerance or (1e-6 if is_double else 1e-2)
    async with Session(graph, jit=jit, **session_options) as session:
        given = dict(zip(feeds, arrays, strict=True))
        for level in range(1, order + 1):
            weights = [_random_like(rng, value) for value in await session.run(ys, given)]
            with graph:
                dxs = gradients(ys, xs, weights, unconnected_gradients="zero")
            for place, x, dx in zip(varied, xs, await session.run(dxs, given), strict=True):
                problem = f"the gradient of order {level} for input {place} is wrong"
                if dx.shape != given[x].shape:
                    raise AssertionError(f"{problem}: it has shape {dx.shape}, not {given[x].shape}")
                moves = _moves(rng, dx, directions)
                slopes = [await _slope(session, ys, weights, given, x, step * each) / step for each in moves]
                scale = max([1.0, *map(abs, slopes)])
                claimed = [np.vdot(dx, each).real for each in moves]
                np.testing.assert_allclose(claimed, slopes, 0, tolerance * scale, equal_nan=False, err_msg=problem)
            ys = dxs


async def _slope(session: Session, ys: Any, weights: list[Array], given: Mapping[Any, Any], x: Any, by: Array) -> float:
    above, below = [await session.run(ys, {**given, x: given[x] + sign * by}) for sign in (1, -1)]
    return sum(np.vdot(weight, high - low).real for weight, high, low in zip(weights, above, below, strict=True)) / 2


def _random_like(rng: np.random.Generator, array: Array) -> Array:
    real, imaginary = rng.uniform(0.5, 1.5, (2, *array.shape)) * rng.choice([-1, 1], (2, *array.shape))
    return np.asarray(real + 1j * imaginary if array.dtype.kind == "c" else real, array.dtype)


def _moves(rng: np.random.Generator, array: Array, count: int | None) -> list[Array]:
    if array.size > (count or _MOST_ELEMENTS):
        return [_random_like(rng, array) / array.size**0.5 for _ in range(count or _DIRECTIONS)]
    units = [unit.reshape(array.shape) for unit in np.eye(array.size, dtype=array.dtype)]
    return units + [1j * unit for unit in units if array.dtype.kind == "c"]
