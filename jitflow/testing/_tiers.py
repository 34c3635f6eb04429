"""Runs a graph in each tier, or in a shuffled order, to show results that depend on either."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.build import nest
from jitflow.errors import InvalidArgumentError, OpError
from jitflow.sched.stepper import SHUFFLE_SEED
from jitflow.session.api.session import Session

_TOLERANCES = {"bfloat16": 3e-2, "float16": 4e-3, "float32": 1e-5, "complex64": 1e-5}
_DOUBLE_TOLERANCE = 1e-11


@contextmanager
def shuffled_schedule(seed: int) -> Iterator[None]:
    """Shuffle the order of ready nodes.

    Runs that start inside the block, in tasks made there too, take ready nodes in an order drawn from `seed`.

    A result that changes with the seed shows a missing dependency. The nodes of one fused region keep their order.
    """
    if not isinstance(seed, int | np.integer):
        raise InvalidArgumentError(f"the seed must be an integer, not {seed!r}")
    token = SHUFFLE_SEED.set(int(seed))
    try:
        yield
    finally:
        SHUFFLE_SEED.reset(token)


async def assert_tiers_agree(
    graph: Any,
    fetches: Any,
    feed_dict: Mapping[Any, Any] | None = None,
    *,
    targets: Any = (),
    rtol: float | None = None,
    atol: float | None = None,
    tiers: Sequence[str] = ("off", "unfused", "fused"),
    **session_options: Any,
) -> Any:
    """Run once in a new Session for each `jit` in `tiers`, and raise AssertionError if the results differ.

    Returns the first tier's results. Floats may differ by a tolerance that suits their dtype, unless one is given.
    An OpError is raised as itself if every tier fails with one of that class.
    """
    outcomes = []
    for jit in tiers:
        async with Session(graph, jit=jit, **session_options) as session:
            try:
                outcomes.append(await session.run(fetches, feed_dict, targets=targets))
            except OpError as error:
                outcomes.append(error)
    expected = outcomes[0]
    for jit, actual in zip(tiers[1:], outcomes[1:], strict=True):
        if isinstance(expected, OpError) or isinstance(actual, OpError):
            if type(expected) is not type(actual):
                raise AssertionError(f"jit={tiers[0]!r} gave {expected!r}, but jit={jit!r} gave {actual!r}")
            continue
        for fetch, ours, theirs in zip(*map(nest.flatten, (fetches, actual, expected)), strict=True):
            if theirs is not None:
                name = getattr(fetch, "name", fetch)
                _assert_close(ours, theirs, rtol, atol, f"'{name}' differs between jit={jit!r} and jit={tiers[0]!r}")
    if isinstance(expected, OpError):
        raise expected
    return expected


def _assert_close(actual: Any, expected: Any, rtol: float | None, atol: float | None, problem: str) -> None:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise AssertionError(f"{problem}: {actual.dtype}{actual.shape} against {expected.dtype}{expected.shape}")
    dtype = dtypes.as_dtype(expected.dtype)
    if dtype.kind not in "fc":
        np.testing.assert_array_equal(actual, expected, err_msg=problem)
        return
    usual, wide = _TOLERANCES.get(dtype.name, _DOUBLE_TOLERANCE), np.complex128 if dtype.is_complex else np.float64
    rtol, atol = usual if rtol is None else rtol, usual if atol is None else atol
    np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), rtol, atol, err_msg=problem)
