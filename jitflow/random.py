"""Random tensors. An op with a `seed` gives the same sequence of draws in every `Session`."""

# ruff: noqa: I001
from jitflow.build.domains.random import (
    categorical, gamma, normal, poisson, set_seed, shuffle, stateless_categorical, stateless_normal,
    stateless_truncated_normal, stateless_uniform, truncated_normal, uniform,
)  # fmt: skip

__all__ = [
    "categorical", "gamma", "normal", "poisson", "set_seed", "shuffle", "stateless_categorical", "stateless_normal",
    "stateless_truncated_normal", "stateless_uniform", "truncated_normal", "uniform",
]  # fmt: skip
