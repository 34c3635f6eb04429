"""Kernel selection for a node of a random op."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from jitflow import dtypes
from jitflow.graph.node import Node
from jitflow.kernels.choice import Choice, register_kernel
from jitflow.kernels.params import Fields, SessionWord, fields
from jitflow.kernels.random import categorical, distributions, draws, numpy_generators, philox, shuffling
from jitflow.native.unit import Unit
from jitflow.ops.random.streams import stream_for

_unit: Callable[..., Unit] = cache(Unit)

_DISTRIBUTIONS = {
    "RandomUniform StatelessRandomUniform StatelessRandomUniformV2": distributions.UNIFORM,
    "RandomStandardNormal StatelessRandomNormal StatelessRandomNormalV2": distributions.NORMAL,
    "TruncatedNormal StatelessTruncatedNormal StatelessTruncatedNormalV2": distributions.TRUNCATED_NORMAL,
    "RandomUniformInt StatelessRandomUniformInt StatelessRandomUniformIntV2": distributions.INTEGERS,
    "StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2": distributions.BITS,
    "RandomGamma StatelessRandomGammaV2 StatelessRandomGammaV3": distributions.GAMMA,
}
_DISTRIBUTION_OF = {op: distribution for ops, distribution in _DISTRIBUTIONS.items() for op in ops.split()}


@register_kernel(" ".join(_DISTRIBUTIONS))
def _sample(node: Node) -> Choice | None:
    (dtype,), distribution = node._output_types, _DISTRIBUTION_OF[node.op]
    if dtype is dtypes.float32 and distribution in (distributions.UNIFORM, distributions.NORMAL):
        loop = _unit("jitflow.codegen.state.draws:draw_loop", distribution == distributions.NORMAL)
        return Choice(_unit(draws.draw), fields(draws.DrawParams, origin=_origin_of(node), loop=loop))
    if dtype.itemsize < 4 or (dtype.kind == "u" and distribution == distributions.INTEGERS):
        return None
    params = fields(
        distributions.SampleParams,
        origin=_origin_of(node),
        distribution=distribution,
        dtype=dtype.code,
        itemsize=dtype.itemsize,
    )
    return Choice(_unit(distributions.sample), params)


@register_kernel("StatelessRandomGetKeyCounter")
def _mix_seed(node: Node) -> Choice:
    return Choice(_unit(philox.key_and_counter))


@register_kernel("Multinomial StatelessMultinomial")
def _multinomial(node: Node) -> Choice | None:
    (dtype,) = node._output_types
    params = fields(categorical.MultinomialParams, origin=_origin_of(node), dtype=dtype.code, itemsize=dtype.itemsize)
    is_covered = node.attrs["T"] in (dtypes.float32, dtypes.float64)
    return Choice(_unit(categorical.multinomial), params) if is_covered else None


@register_kernel("RandomShuffle StatelessShuffle")
def _shuffle(node: Node) -> Choice | None:
    return Choice(_unit(shuffling.shuffle), _origin_of(node)) if node.attrs["T"].kind in "biufc" else None


def _origin_of(node: Node) -> Fields:
    assert node._definition
    if not node._is_stateful:
        names = [arg.name for arg in node._definition.signature.inputs]
        return fields(philox.Origin, stream=0, seed=names.index("seed") if "seed" in names else 0)
    seeds = node.attrs["seed"], node.attrs["seed2"]
    return fields(philox.Origin, stream=SessionWord(lambda env: stream_for(env, *seeds).address), seed=0)


def generator_kernel(params: Fields) -> Choice:
    return Choice(_unit(numpy_generators.draw_from_generator), params)
