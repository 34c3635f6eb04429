"""The builder functions that are made of several ops, against NumPy."""

import numpy as np
import pytest

import jitflow as jf
from tests.support.building import run

RNG = np.random.default_rng(0)
X, Y, Z = (RNG.standard_normal(shape).astype(np.float32) for shape in [(3, 4), (4, 5), (2, 3, 4)])
LABELS = np.array([2, 0, 1], np.int32)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


CASES = {
    "convolution": (lambda: jf.nn.convolution(Z, Y[None]), Z @ Y),
    "identity_n": (lambda: jf.identity_n([LABELS, X])[1], X),
    "shape_n": (lambda: jf.stack(jf.shape_n([X, Y])), [[3, 4], [4, 5]]),
    "stateless_categorical": (lambda: jf.random.stateless_categorical([[-99.0, 0.0]], 3, [1, 2]), [[1, 1, 1]]),
    "range": (lambda: jf.range(1, 2, 0.25), np.arange(1, 2, 0.25)),
    "eye": (lambda: jf.eye(2, 3, [2]), [np.eye(2, 3)] * 2),
    "one_hot": (lambda: jf.one_hot(LABELS, 3, 5, 1), np.eye(3)[LABELS] * 4 + 1),
    "constant": (lambda: jf.constant(7, shape=[2, 2]), np.full((2, 2), 7)),
    "batched_matmul": (lambda: jf.matmul(Z, Y.T, transpose_b=True), Z @ Y),
    "transpose": (lambda: jf.transpose(Z), Z.T),
    "split": (lambda: jf.split(X, [1, -1], 1)[1], X[:, 1:]),
    "unstack": (lambda: jf.unstack(X, axis=1)[3], X[:, 3]),
    "repeat": (lambda: jf.repeat(X, LABELS, 0), np.repeat(X, LABELS, 0)),
    "repeat_alike": (lambda: jf.repeat(X, 2), np.repeat(X, 2)),
    "pad": (lambda: jf.pad(X, [[1, 0], [0, 2]], "reflect"), np.pad(X, [[1, 0], [0, 2]], "reflect")),
    "gather_nd": (lambda: jf.gather_nd(X, LABELS[:, None], 1), X[range(3), LABELS]),
    "boolean_mask": (lambda: jf.boolean_mask(Z, X > 0, 1), Z[:, X > 0]),
    "sequence_mask": (lambda: jf.sequence_mask(LABELS), np.arange(2) < LABELS[:, None]),
    "meshgrid": (lambda: jf.meshgrid(X[0], Y[0]), np.meshgrid(X[0], Y[0])),
    "std": (lambda: jf.reduce_std(Z, [0, 2]), Z.std((0, 2))),
    "logsumexp": (lambda: jf.reduce_logsumexp(X + 200, 1), np.log(np.exp(X).sum(1)) + 200),
    "norm": (lambda: jf.norm(X, 1, [0, 1]), np.linalg.norm(X, 1)),
    "clip_by_global_norm": (lambda: jf.clip_by_global_norm([X, X], 1.0)[0][0], X / np.linalg.norm([X, X])),
    "einsum": (lambda: jf.einsum("bij,jk,ij", Z, Y, X), np.einsum("bij,jk,ij", Z, Y, X)),
    "tensordot": (lambda: jf.tensordot(Z, X, [[2, 1], [1, 0]]), np.tensordot(Z, X, 2)),
    "sort": (lambda: jf.sort(X, 0), np.sort(X, 0)),
    "argsort": (lambda: jf.argsort([0, -(2**31), 0, 5]), [1, 0, 2, 3]),
    "searchsorted": (lambda: jf.searchsorted([1, 3, 3], [3, 0], "right"), [3, 0]),
    "bincount": (lambda: jf.math.bincount([1, 1, 3], minlength=5), [0, 2, 0, 1, 0]),
    "segment_mean": (lambda: jf.math.unsorted_segment_mean([1.0, 2, 5], [2, 0, 2], 3), [2, 0, 3]),
    "softmax": (lambda: jf.nn.softmax(Z, 0), softmax(Z, 0)),
    "gelu": (lambda: jf.nn.gelu([-1.0, 2.0]), [-0.158655, 1.9545]),
    "moments": (lambda: jf.nn.moments(X, [0]), [X.mean(0), X.var(0)]),
    "sigmoid_loss": (lambda: jf.nn.sigmoid_cross_entropy_with_logits(np.ones_like(X), X), np.log1p(np.exp(-X))),
    "softmax_loss": (
        lambda: jf.nn.sparse_softmax_cross_entropy_with_logits([LABELS] * 2, Z),
        -np.log(softmax(Z, 2))[:, range(3), LABELS],
    ),
    "conv1d": (lambda: jf.nn.conv1d(Z, Y[None], 2, "VALID"), Z[:, ::2] @ Y),
    "max_pool": (lambda: jf.nn.max_pool(Z, 2, 1, "VALID"), np.maximum(Z[:, 1:], Z[:, :-1])),
    "trace": (lambda: jf.linalg.trace(Z), np.trace(Z, 0, 1, 2)),
    "matvec": (lambda: jf.linalg.matvec(Z, X[0]), Z @ X[0]),
    "rfft": (lambda: jf.signal.rfft(X, [8]), np.fft.rfft(X, 8)),
    "stft": (lambda: jf.signal.stft(Y[0], 3, 2, window_fn=None), np.fft.rfft([Y[0, :3], Y[0, 2:]], 4)),
    "hann_window": (lambda: jf.signal.hann_window(8, False), np.hanning(8)),
    "resize": (lambda: jf.image.resize(Z, [4, 6], "nearest"), Z.repeat(2, 0).repeat(2, 1)),
    "image_dtype": (lambda: jf.image.convert_image_dtype([0.0, 0.5, 2.0], jf.uint8, True), [0, 127, 255]),
    "raw_ops": (lambda: jf.raw_ops.Split(split_dim=1, value=X, num_split=2), np.split(X, 2, 1)),
}


@pytest.mark.parametrize("name", CASES)
def test_builder_matches_numpy(graph, name):
    build, expected = CASES[name]
    result = run(build())
    assert np.shape(result) == np.shape(expected)
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)


def test_seeded_draws_repeat_in_a_new_session_and_keep_their_range(graph):
    jf.random.set_seed(3)
    draws = [jf.random.uniform([200], 2, 5), jf.random.uniform([200], 2, 5), jf.random.uniform([200], 2, 5, jf.int32)]
    first = run(draws)
    np.testing.assert_array_equal(first, run(draws))
    assert (first[0] != first[1]).any()
    assert 2 <= first[0].min() < 2.2 < 4.8 < first[0].max() < 5
    assert set(first[2]) == {2, 3, 4}


def test_dropout_keeps_the_mean(graph):
    kept = run(jf.nn.dropout(jf.ones([4000]), 0.75, seed=1))
    assert set(kept) == {0, 4}
    assert kept.mean() == pytest.approx(1, abs=0.1)


def test_examples_are_parsed_and_their_words_looked_up(graph):
    features = {"size": jf.io.FixedLenFeature([], jf.int64, 7), "words": jf.io.VarLenFeature(jf.string)}
    examples = [jf.encode_example({"words": ["B", "zzz"], "size": 2}), jf.encode_example({"words": ["a"]})]
    parsed = jf.io.parse_example(examples, features)
    table = jf.lookup.StaticHashTable(jf.lookup.KeyValueTensorInitializer(["a", "b"], [10, 20]), -1)
    numbers = table[jf.strings.lower(jf.sparse.to_dense(parsed["words"]))]
    assert [value.tolist() for value in run([parsed["size"], numbers])] == [[2, 7], [[20, -1], [10, -1]]]


def test_print_shows_values_when_it_runs(graph, capsys):
    run(jf.print("total:", jf.constant([1, 2]) * 2, output_stream="stdout"))
    assert capsys.readouterr().out == "total: [2 4]\n"


def test_split_strings(graph):
    assert run(jf.strings.split(" a  b")).tolist() == [b"a", b"b"]
    pieces = jf.strings.split(["a,,b,c", "d"], ",", maxsplit=2)
    assert run(jf.sparse.to_dense(pieces)).tolist() == [[b"a", b"", b"b,c"], [b"d", b"", b""]]
