"""Random draws. A seed makes them repeatable, but they are not ONNX Runtime's numbers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.ops.onnx.table import mapping
from jitflow.ops.onnx.tensors import filled, scalar, shape_of, where
from jitflow.ops.onnx.types import HALVES, dtype_of
from jitflow.ops.onnx.values import Operand, Value, cast, constant, op


def _seeds(seed: float | None) -> dict[str, int]:
    return {} if seed is None else {"seed": int(np.float64(seed).view(np.int64)), "seed2": 1}


def _drawn(name: str, shape: Operand, dtype: DType, seed: float | None, offset: float, scale: float) -> Value:
    y = op(name, shape, dtype=dtypes.float32 if dtype in HALVES else dtype, **_seeds(seed))
    return cast(y if (offset, scale) == (0, 1) else y * scale + offset, dtype)


@mapping("RandomNormal RandomNormalLike", keeps_halves=True)
def normal(
    like: Value | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _drawn("RandomStandardNormal", *_layout(like, shape, dtype), seed, mean, scale)


@mapping("RandomUniform RandomUniformLike", keeps_halves=True)
def uniform(
    like: Value | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
) -> Value:
    return _drawn("RandomUniform", *_layout(like, shape, dtype), seed, low, high - low)


def _layout(like: Value | None, shape: Sequence[int], dtype: int | None) -> tuple[Operand, DType]:
    if like is None:
        return shape, dtype_of(dtype or 1)
    return shape_of(like), dtype_of(dtype) if dtype else like.dtype


@mapping("Bernoulli")
def bernoulli(chances: Value, *, dtype: int | None = None, seed: float | None = None) -> Value:
    return cast(uniform(chances, seed=seed) < chances, dtype_of(dtype) if dtype else chances.dtype)


@mapping("Multinomial")
def multinomial(logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Value:
    return op("Multinomial", logits, sample_size, output_dtype=dtype_of(dtype), **_seeds(seed))


@mapping("Dropout")
def dropout(
    x: Value, ratio: Operand = None, training: Value | None = None, *, opset: int, seed: int | None = None
) -> list[Value]:
    if training is None or (training.known is not None and not training.known):
        return [x, filled(shape_of(x), 1, dtypes.bool_ if opset >= 10 else x.dtype)]
    share = where(scalar(training), scalar(cast(constant(0.5 if ratio is None else ratio), x.dtype)), 0)
    is_kept = uniform(x, seed=seed) >= share
    return [where(is_kept, x / (1 - share), 0), is_kept]
