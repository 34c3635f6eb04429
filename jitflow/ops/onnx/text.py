"""Operators on strings, and n-gram counts."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.errors import InvalidArgumentError
from jitflow.ops.onnx.table import mapping
from jitflow.ops.onnx.tensors import choose
from jitflow.ops.onnx.values import Value, constant, op


def _texts(x: Value) -> list[str]:
    return [item.decode("utf-8", "surrogateescape") for item in x.array.flat]


def _strings(texts: Sequence[str], shape: Sequence[int]) -> Value:
    items = np.array([text.encode("utf-8", "surrogateescape") for text in texts], object)
    return constant(items.reshape(shape), dtypes.string)


@mapping("StringConcat")
def concatenate(a: Value, b: Value) -> Value:
    return op("Add", a, b)


@mapping("RegexFullMatch")
def full_match(x: Value, *, pattern: str) -> Value:
    return op("StaticRegexFullMatch", x, pattern=pattern)


@mapping("StringSplit")
def split(x: Value, *, delimiter: str = "", maxsplit: int = -1) -> list[Value]:
    rows = [text.split(delimiter or None, maxsplit) if text else [] for text in _texts(x)]
    width = max(map(len, rows), default=0)
    pieces = [piece for row in rows for piece in row + [""] * (width - len(row))]
    counts = np.reshape([len(row) for row in rows], x.array.shape)
    return [_strings(pieces, (*x.array.shape, width)), constant(counts, dtypes.int64)]


@mapping("StringNormalizer")
def normalise(
    x: Value,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Value:
    if x.array.shape[:-1] not in ((), (1,)) or not x.array.ndim:
        raise InvalidArgumentError(f"the input must have shape [C] or [1, C], not {list(x.array.shape)}")
    change = choose("case_change_action", case_change_action, {"NONE": str, "LOWER": str.lower, "UPPER": str.upper})
    key: Any = str if is_case_sensitive else str.lower
    dropped = set(map(key, stopwords))
    kept = [change(text) for text in _texts(x) if key(text) not in dropped] or [""]
    return _strings(kept, (*x.array.shape[:-1], len(kept)))


@mapping("TfIdfVectorizer")
def count_ngrams(
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Value:
    pool: Sequence[Any] = pool_strings or pool_int64s
    grams = [
        tuple(pool[at : at + length])
        for length, (start, end) in enumerate(itertools.pairwise([*ngram_counts, len(pool)]), 1)
        for at in range(start, end, length)
    ]
    columns = dict(zip(grams, ngram_indexes, strict=True))
    tokens = np.array(_texts(x), object).reshape(x.array.shape) if x.dtype is dtypes.string else x.array
    rows = np.atleast_2d(tokens).tolist()
    counts = np.zeros((len(rows), max(ngram_indexes) + 1), np.float32)
    for totals, row in zip(counts, rows, strict=True):
        for length in range(min_gram_length, min(max_gram_length, len(row)) + 1):
            for step in range(1, min(max_skip_count, len(row)) + 2 if length > 1 else 2):
                for start in range(len(row) - (length - 1) * step):
                    if (column := columns.get(tuple(row[start : start + length * step : step]))) is not None:
                        totals[column] += 1
    factors = np.array(weights or 1, np.float32)
    y = choose("mode", mode, {"TF": counts, "IDF": (counts > 0) * factors, "TFIDF": counts * factors})
    return constant(y if tokens.ndim == 2 else y[0], dtypes.float32)
