"""The `com.microsoft` layers that ONNX Runtime's optimiser puts into transformers, but for attention."""

from __future__ import annotations

from jitflow import dtypes
from jitflow.errors import UnimplementedError
from jitflow.ops.onnx.normalisation import inverse_rms, standardised
from jitflow.ops.onnx.table import mapping
from jitflow.ops.onnx.tensors import (
    arange,
    concat,
    expand_dims,
    filled,
    gather,
    known,
    reduced,
    reshape,
    scalar,
    size_of,
    sizes_of,
    stack,
)
from jitflow.ops.onnx.values import Value, cast
from jitflow.ops.static import element_count


@mapping("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = x + skip if bias is None else x + bias + skip
    y, mean, inverse = standardised(total, [-1], epsilon)
    return [y * scale if shift is None else y * scale + shift, mean, inverse, total]


@mapping("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = x + skip if bias is None else x + bias + skip
    inverse = inverse_rms(total, [-1], epsilon)
    return [total * inverse * scale, inverse * 0, inverse, total]


@mapping("com.microsoft.EmbedLayerNormalization")
def embed(
    ids: Value,
    segments: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    places = position_table[: size_of(ids, 1)] if positions is None else gather(position_table, positions)
    total = gather(word_table, ids) + places
    if segments is not None and segment_table is not None:
        total = total + gather(segment_table, segments)
    if mask is None:
        lengths = filled([size_of(ids, 0)], 0, dtypes.int32)
    else:
        lengths = reduced("Sum", cast(mask > 0, dtypes.int32), [1], keep=False)
    return [standardised(total, [-1], epsilon)[0] * scale + shift, lengths, total]


def rotated(x: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    """Rotate pairs of the leading features on the last axis, by angles whose tables broadcast with half of those."""
    half = known(cos.dims[-1])
    width = 2 * half
    a, b = (x[..., 0:width:2], x[..., 1:width:2]) if interleaved else (x[..., :half], x[..., half:width])
    parts = [a * cos - b * sin, b * cos + a * sin]
    if interleaved:
        parts = [reshape(stack(parts, -1), [*sizes_of(x)[:-1], width])]
    return concat(parts if x.dims[-1] == width else [*parts, x[..., width:]], -1)


@mapping("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    x: Value,
    positions: Value,
    cos_table: Value,
    sin_table: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    """Apply rotary position embeddings.

    The input is [batch, length, hidden] or [batch, heads, length, size]. A lone position is the first token's.
    """
    if is_packed_batching or scale != 1:
        raise UnimplementedError("packed batching or a scale")
    if positions.rank < 2 and element_count(positions.shape) in (1, None):
        positions = expand_dims(arange(size_of(x, -2)) + scalar(positions), 0)
    cos, sin = (gather(table, positions) for table in (cos_table, sin_table))
    if rotary_embedding_dim:
        cos, sin = cos[..., : rotary_embedding_dim // 2], sin[..., : rotary_embedding_dim // 2]
    if x.rank == 4:
        return rotated(x, expand_dims(cos, 1), expand_dims(sin, 1), interleaved)
    batch, length, hidden = sizes_of(x)
    size = hidden // num_heads if num_heads else 2 * known(cos.dims[-1])
    heads = reshape(x, [batch, length, hidden // size, size])
    return reshape(rotated(heads, expand_dims(cos, 2), expand_dims(sin, 2), interleaved), [batch, length, hidden])
