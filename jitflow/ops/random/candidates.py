"""Samplers of the classes that sampled softmax and NCE losses set against the true ones."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import check_indices, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.environment import Environment
from jitflow.ops.random import distributions
from jitflow.ops.random.philox import Philox
from jitflow.ops.random.streams import stream_for
from jitflow.ops.static import Static, unify

_BLOCKS_PER_CANDIDATE = 512  # how far TensorFlow moves the stream on

Draw = Callable[[Philox, int, int], Array]  # this many classes below a limit
Chance = Callable[[Array, int], Array]


def _sampled_shapes(true_classes: Static, *, num_true: int, num_sampled: int) -> tuple[Shape, Shape, Shape]:
    if num_true < 1 or num_sampled < 1:
        raise InvalidArgumentError(f"num_true and num_sampled must be positive, not {num_true} and {num_sampled}")
    return (num_sampled,), unify(with_rank(true_classes, 2, "true_classes"), (None, num_true)), (num_sampled,)


def _first_distinct(draw: Callable[[int], Array], count: int) -> tuple[Array, int]:
    """Return the first `count` classes that differ, and how many draws it took to get them."""
    tries = count
    while len(firsts := np.unique(drawn := draw(tries), return_index=True)[1]) < count:
        tries *= 2
    kept = np.sort(firsts)[:count]
    return drawn[kept], int(kept[-1]) + 1


def _define(name: str, draw: Draw, chance: Chance) -> None:
    @op(
        name,
        "true_classes: int64"
        " -> sampled_candidates: int64, true_expected_count: float32, sampled_expected_count: float32",
        check=_sampled_shapes,
        stateful=True,
    )
    def sample(
        true_classes: Array,
        *,
        env: Environment,
        num_true: int,
        num_sampled: int,
        unique: bool,
        range_max: int,
        seed: int = 0,
        seed2: int = 0,
    ) -> tuple[Array, Array, Array]:
        if range_max < (num_sampled if unique else 1):
            raise InvalidArgumentError(f"{range_max} classes are too few to sample {num_sampled} from")
        check_indices(true_classes, range_max, "true_classes")
        source = stream_for(env, seed, seed2).reserve(num_sampled * _BLOCKS_PER_CANDIDATE)
        if unique:
            sampled, tries = _first_distinct(lambda count: draw(source, count, range_max), num_sampled)
        else:
            sampled, tries = draw(source, num_sampled, range_max), num_sampled

        def expected(classes: Array) -> Array:
            chances = chance(classes, range_max)
            return chances * tries if tries == num_sampled else -np.expm1(tries * np.log1p(-chances))

        return sampled, expected(true_classes), expected(sampled)


def _uniform(source: Philox, count: int, limit: int) -> Array:
    return distributions.random_bits(source, count, dtypes.uint64) % limit


def _log_uniform(source: Philox, count: int, limit: int) -> Array:
    return (
        np.exp(distributions.uniform(source, count, dtypes.float64) * math.log1p(limit)).astype(np.int64) - 1
    ) % limit


_define("UniformCandidateSampler", _uniform, lambda classes, limit: np.full(classes.shape, 1 / limit))
_define(
    "LogUniformCandidateSampler", _log_uniform, lambda classes, limit: np.log1p(1 / (classes + 1)) / math.log1p(limit)
)


def _hits_shapes(true_classes: Static, sampled: Static, *, num_true: int) -> list[Shape]:
    unify(with_rank(true_classes, 2, "true_classes"), (None, num_true))
    with_rank(sampled, 1, "sampled_candidates")
    return [(None,)] * 3


@op(
    "ComputeAccidentalHits",
    "true_classes: int64, sampled_candidates: int64 -> indices: int32, ids: int64, weights: float32",
    check=_hits_shapes,
)
def accidental_hits(
    true_classes: Array, sampled: Array, *, num_true: int, seed: int = 0, seed2: int = 0
) -> tuple[Array, Array, Array]:
    """Return where a row's true class was sampled too, with a weight that takes it out of a softmax."""
    places = {label: place for place, label in enumerate(sampled.tolist())}
    hits = [
        (row, places[label]) for row, labels in enumerate(true_classes.tolist()) for label in labels if label in places
    ]
    rows, columns = np.array(hits, np.int64).reshape(-1, 2).T
    return rows, columns, np.full(len(hits), np.finfo(np.float32).min)
