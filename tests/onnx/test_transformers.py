"""The `com.microsoft` operators, against their formulas."""

import numpy as np
import pytest

from jitflow.onnx import backend
from tests.support.onnx_models import assert_same, floats, one_node


def run(operator, *inputs, **options):
    model, feeds = one_node(f"com.microsoft.{operator}", inputs, **options)
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[-1].dim_value = feeds[value.name].shape[-1]
    return backend.run_model(model, feeds, jit="off")


def heads(x, count):
    return x.reshape(*x.shape[:2], count, -1).swapaxes(1, 2)


def attended(q, k, v, is_seen):
    weights = np.exp(q @ k.mT / np.float32(q.shape[-1] ** 0.5)) * is_seen
    y = (weights / weights.sum(-1, keepdims=True)) @ v
    return y.swapaxes(1, 2).reshape(len(y), y.shape[2], -1)


def normalised(x):
    return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)


@pytest.mark.parametrize("mask", [[5, 4], [5, 4, 0, 0], [[1, 1, 1, 1, 1], [1, 1, 1, 1, 0]]])
def test_attention_with_a_past_and_each_form_of_mask(mask):
    x, weights, bias, past = floats(2, 3, 6), floats(6, 24) / 3, floats(24), floats(2, 2, 2, 2, 4)
    q, k, v = (heads(part, 2) for part in np.split(x @ weights + bias, 3, -1))
    present = np.concatenate([past, np.stack([k, v])], 3)
    is_seen = np.tri(3, 5, 2, bool) & (np.arange(5) < np.reshape([5, 4], (2, 1, 1, 1)))
    got = run("Attention", x, weights, bias, np.int32(mask), past, num_heads=2, unidirectional=1, outputs=2)
    assert_same(got, [attended(q, *present, is_seen), present])


def test_cross_attention_adds_each_part_of_its_bias():
    q, k, v, bias = floats(1, 2, 8), floats(1, 3, 8), floats(1, 3, 8), floats(3, 8)
    expected = attended(*(heads(x + part, 2) for x, part in zip((q, k, v), bias, strict=True)), True)
    assert_same(run("MultiHeadAttention", q, k, v, bias.ravel(), num_heads=2, fed=3), [expected])


def test_grouped_attention_gives_the_same_token_by_token_as_at_once():
    q, k, v, angles = floats(1, 3, 16), floats(1, 3, 8), floats(1, 3, 8), floats(5, 2)
    tables, options = (np.cos(angles), np.sin(angles)), {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    turned = [run("RotaryEmbedding", x, [0], *tables)[0] for x in (q, k)]
    pairs = (heads(q, 4)[..., :2] + 1j * heads(q, 4)[..., 2:]) * np.exp(1j * angles[:3])
    assert_same([heads(turned[0], 4)], [np.concatenate([pairs.real, pairs.imag], -1)])
    whole = attended(heads(turned[0], 4), *(heads(x, 2).repeat(2, 1) for x in (turned[1], v)), np.tri(3, dtype=bool))
    cache = [np.zeros((1, 2, 0, 4), np.float32)] * 2
    for start, end in [(0, 2), (2, 3)]:
        inputs = *(x[:, start:end] for x in (q, k, v)), *cache, np.int32([end - 1]), np.int32(end), *tables
        y, *cache = run("GroupQueryAttention", *inputs, **options, outputs=3, fed=5)
        assert_same([y, cache[1]], [whole[:, start:end], heads(v, 2)[:, :, :end]])


def test_the_layer_norms():
    x, skip, scale, shift, bias = floats(2, 3, 4), floats(2, 3, 4), *floats(3, 4)
    y, _, _, total = run("SkipLayerNormalization", x, skip, scale, shift, bias, outputs=4)
    assert_same([y, total], [normalised(x + skip + bias) * scale + shift, x + skip + bias])
    root = np.sqrt(np.square(x + skip).mean(-1, keepdims=True))
    assert_same(run("SkipSimplifiedLayerNormalization", x, skip, scale), [(x + skip) / root * scale])
    ids, words, places = np.int32([[3, 0]]), floats(5, 4), floats(6, 4)
    got = run("EmbedLayerNormalization", ids, None, words, places, None, scale, shift, np.int32([[1, 0]]), outputs=2)
    assert_same(got, [normalised(words[ids] + places[:2]) * scale + shift, np.int32([1])])


def test_weights_of_four_bits():
    steps = np.random.default_rng(0).integers(0, 16, (3, 2, 16)).astype(np.uint8)
    packed, scales, x = steps[..., 0::2] | steps[..., 1::2] << 4, floats(3, 2), floats(2, 30)
    weights = ((steps - np.float32(8)) * scales[..., None]).reshape(3, 32)
    assert_same(run("MatMulNBits", x, packed, scales, K=30, N=3, block_size=16), [x @ weights[:, :30].T], 1e-4)
    picked = run("GatherBlockQuantized", packed.reshape(3, 16), [-1, 3], scales, block_size=16, fed=0)
    assert_same(picked, [np.stack([weights[2], 0 * weights[0]])])
