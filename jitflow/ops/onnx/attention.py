"""The `com.microsoft` attention layers. Heads are laid out as [batch, heads, length, size]."""

from __future__ import annotations

import numpy as np

from jitflow import dtypes
from jitflow.errors import UnimplementedError
from jitflow.ops.onnx.indexing import update_cache
from jitflow.ops.onnx.products import matmul
from jitflow.ops.onnx.quantisation import scaled_integer_matmul
from jitflow.ops.onnx.table import mapping
from jitflow.ops.onnx.tensors import (
    Size,
    arange,
    clip,
    concat,
    expand_dims,
    gather,
    known,
    maximum,
    pad,
    reshape,
    scalar,
    size_of,
    sizes_of,
    stack,
    transpose,
    where,
    with_rank,
)
from jitflow.ops.onnx.transformers import rotated
from jitflow.ops.onnx.values import Value, cast, constant, op

_LOWEST = float(np.finfo(np.float32).min)


def _split_heads(x: Value, count: int) -> Value:
    batch, length, hidden = sizes_of(with_rank(x, 3))
    return transpose(reshape(x, [batch, length, count, hidden // count]), [0, 2, 1, 3])


def _join_heads(x: Value) -> Value:
    batch, count, length, size = sizes_of(x)
    return reshape(transpose(x, [0, 2, 1, 3]), [batch, length, count * size])


def _scores(query: Value, key: Value, scale: float) -> Value:
    return matmul(query, key, transB=1) * (scale or known(query.dims[-1]) ** -0.5)


def _attended(mask: Value, batch: Size, total: Size) -> Value:
    """Return which keys count, for a mask of lengths, of ends and then starts, or of ones and zeros."""
    if mask.rank == 1:
        places, bounds = arange(total, mask.dtype), reshape(mask, [-1, batch, 1, 1, 1])
        starts = pad(bounds, [(0, 1)] + [(0, 0)] * 4)[1]
        return (places < bounds[0]) & (places >= starts)
    if mask.rank > 3:
        raise UnimplementedError("a mask of four axes")
    return expand_dims(mask > 0, *range(1, 5 - mask.rank))


def _attend(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    bias: Value | None,
    scale: float,
    fill: float,
    causal: int,
) -> Value:
    scores, length, total = _scores(query, key, scale), size_of(query, 2), size_of(key, 2)
    if bias is not None:
        scores = scores + bias
    if mask is not None:
        scores = scores + where(_attended(mask, size_of(query, 0), total), constant(0, scores.dtype), fill)
    if causal:
        scores = where(arange(total) <= expand_dims(arange(length) + (total - length), 1), scores, _LOWEST)
    return _join_heads(matmul(op("Softmax", scores), value))


def _self_attention(
    packed: Value, widths: list[int], heads: int, past: Value | None, *how: Value | None, **options: float
) -> list[Value]:
    ends = np.cumsum([0, *widths]).tolist()
    query, key, value = (_split_heads(packed[..., ends[part] : ends[part + 1]], heads) for part in range(3))
    if past is not None:
        key, value = concat([past[0], key], 2), concat([past[1], value], 2)
    mask, bias = how
    y = _attend(query, key, value, mask, bias, options["scale"], options["fill"], int(options["causal"]))
    return [y, stack([key, value], 0)] if widths[1] == widths[2] else [y]


@mapping("com.microsoft.Attention")
def attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: list[int] | None = None,
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    if do_rotary or past_present_share_buffer:
        raise UnimplementedError("do_rotary or a shared buffer")
    packed = matmul(with_rank(x, 3), weights)
    widths = list(qkv_hidden_sizes or [known(weights.dims[1]) // 3] * 3)
    options = {"scale": scale, "fill": mask_filter_value, "causal": unidirectional}
    return _self_attention(
        packed if bias is None else packed + bias, widths, num_heads, past, mask, attention_bias, **options
    )


@mapping("com.microsoft.QAttention")
def quantised_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weights_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weights_zero: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    packed = scaled_integer_matmul(with_rank(x, 3), weights, x_scale, weights_scale, x_zero, weights_zero, bias)
    options = {"scale": scale, "fill": mask_filter_value, "causal": unidirectional}
    return _self_attention(packed, [known(weights.dims[1]) // 3] * 3, num_heads, past, mask, None, **options)


@mapping("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    """Compute multi-head attention.

    A key and a value that are already split into heads, as in cross-attention, get no bias.
    """
    if key is None or value is None:
        raise UnimplementedError("packed inputs")
    width = size_of(query, 2)
    query = _split_heads(query if bias is None else query + bias[:width], num_heads)
    if key.rank == 3:
        if bias is not None:
            key, value = key + bias[width : 2 * width], value + bias[2 * width :]
        key, value = _split_heads(key, num_heads), _split_heads(value, num_heads)
    if past_key is not None and past_value is not None:
        key, value = concat([past_key, key], 2), concat([past_value, value], 2)
    return [_attend(query, key, value, mask, attention_bias, scale, mask_filter_value, unidirectional), key, value]


def _appended(past: Value | None, new: Value, starts: Value, total: Value) -> Value:
    """Return a cache of at least `total` entries, with the new ones of each row written from its own start."""
    if past is None:
        return new
    longer = pad(past, [(0, 0), (0, 0), (0, maximum(total - size_of(past, 2), 0)), (0, 0)])
    return update_cache(longer, new, reshape(starts, [-1]), axis=2)


@mapping("com.microsoft.GroupQueryAttention")
def grouped_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_places: Value,
    total_length: Value,
    cos_table: Value | None = None,
    sin_table: Value | None = None,
    positions: Value | None = None,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> list[Value]:
    """Compute grouped-query attention.

    Each row has a length of its own, one more than `last_places`. A first prompt is padded on the right.
    """
    if smooth_softmax > 0:
        raise UnimplementedError("smooth_softmax")
    if key is None or value is None:
        packed, first = _split_heads(query, num_heads + 2 * kv_num_heads), num_heads + kv_num_heads
        query, key, value = packed[:, :num_heads], packed[:, num_heads:first], packed[:, first:]
    else:
        query, key, value = _split_heads(query, num_heads), *(_split_heads(x, kv_num_heads) for x in (key, value))
    batch, _, length, size = sizes_of(query)
    total, lengths = cast(scalar(total_length), dtypes.int64), reshape(cast(last_places, dtypes.int64) + 1, [-1, 1])
    starts = where(total > length, lengths - length, 0)
    places = starts + arange(length)
    if do_rotary and cos_table is not None and sin_table is not None:
        if positions is not None:
            positions = where(total > length, positions, reshape(positions, [-1])[0] + arange(length))
        at = clip(places, 0, size_of(cos_table, 0)) if positions is None else positions
        cos, sin = (expand_dims(gather(table, at), 1) for table in (cos_table, sin_table))
        query, key = (rotated(x, cos, sin, rotary_interleaved) for x in (query, key))
    key, value = _appended(past_key, key, starts, total), _appended(past_value, value, starts, total)
    held, group = size_of(key, 2), num_heads // kv_num_heads
    scores = _scores(reshape(query, [batch, kv_num_heads, group * length, size]), key, scale)
    scores = reshape(
        op("Tanh", scores / softcap) * softcap if softcap > 0 else scores, [batch, num_heads, length, held]
    )
    if attention_bias is not None:
        scores = scores + pad(attention_bias, [(0, 0)] * 3 + [(0, held - size_of(attention_bias, 3))])
    distances = expand_dims(places, 1, 3) - arange(held)
    is_seen = (distances >= 0) & (arange(held) < expand_dims(lengths, 1, 1))
    is_seen = is_seen & (distances < local_window_size) if local_window_size > 0 else is_seen
    weights = reshape(op("Softmax", where(is_seen, scores, _LOWEST)), [batch, kv_num_heads, group * length, held])
    return [_join_heads(reshape(matmul(weights, value), [batch, num_heads, length, size])), key, value]
