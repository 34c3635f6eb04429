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
    "sort_with_nan": (lambda: jf.sort([np.inf, np.nan, 0.0]), [0, np.inf, np.nan]),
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
    "linspace": (lambda: jf.linspace(X, 2.0, 3, axis=-1), np.linspace(X, 2, 3, axis=-1)),
    "saturate_floats": (lambda: jf.saturate_cast([-1e10, 3.5, np.inf], jf.int32), [-(2**31), 3, 2**31 - 128]),
    "saturate_integers": (lambda: jf.saturate_cast([-300, 3, 300], jf.uint8), [0, 3, 255]),
    "complex_l2_normalize": (lambda: jf.math.l2_normalize([3j, 4]), [0.6j, 0.8]),
    "leaky_relu_of_integers": (lambda: jf.nn.leaky_relu(jf.constant([-5, 5])), [-1, 5]),
    "diag_of_booleans": (lambda: jf.linalg.diag_part(jf.linalg.diag([True, False])), [True, False]),
    "zero_fraction": (lambda: jf.math.zero_fraction(LABELS), 1 / 3),
    "histogram": (lambda: jf.histogram_fixed_width([-5.0, 0.2, 0.7, 0.9], [0, 1], 2), [2, 2]),
    "confusion_matrix": (lambda: jf.math.confusion_matrix([0, 1, 1], [1, 0, 0]), [[0, 1], [2, 0]]),
    "segment_sqrt_n": (lambda: jf.math.unsorted_segment_sqrt_n([1.0, 2, 5], [2, 0, 2], 3), [2, 0, 6 / 2**0.5]),
    "conv1d_transpose": (lambda: jf.nn.conv1d_transpose(Z, Y.T[None], [2, 3, 5], 1), Z @ Y),
    "conv3d_transpose": (
        lambda: jf.nn.conv3d_transpose(Z[None, None], Y.T[None, None, None], [1, 1, 2, 3, 5], 1),
        [[Z @ Y]],
    ),
    "max_pool_with_argmax": (
        lambda: jf.nn.max_pool_with_argmax(X[None, ..., None], [3, 4], 1, "VALID").argmax[0, 0, 0, 0],
        X.argmax(),
    ),
    "weighted_loss": (
        lambda: jf.nn.weighted_cross_entropy_with_logits(np.ones_like(X), X, 3),
        3 * np.log1p(np.exp(-X)),
    ),
    "ctc_loss": (
        lambda: jf.nn.ctc_loss(LABELS[:, None] + 1, X[None], [1] * 3, [1] * 3),
        -np.log(softmax(X, 1))[range(3), LABELS + 1],
    ),
    "embedding_lookup_sparse": (
        lambda: jf.nn.embedding_lookup_sparse(X, jf.SparseTensor([[0, 0], [0, 1], [1, 0]], LABELS, [2, 2]), None),
        [(X[2] + X[0]) / 2, X[1]],
    ),
    "cholesky_solve": (lambda: jf.linalg.cholesky_solve(jf.linalg.cholesky(X @ X.T), X @ X.T), np.eye(3)),
    "logdet": (lambda: jf.linalg.logdet(X @ X.T), np.linalg.slogdet(X @ X.T)[1]),
    "qr": (lambda: jf.matmul(*jf.linalg.qr(X)), X),
    "svd": (lambda: jf.linalg.svd(Z, compute_uv=False), np.linalg.svd(Z, compute_uv=False)),
    "pinv": (lambda: jf.linalg.pinv(np.ones((3, 2))), np.full((2, 3), 1 / 6)),
    "eigh": (lambda: jf.linalg.eigh(X @ X.T)[0], np.linalg.eigvalsh(X @ X.T)),
    "normalize": (lambda: jf.linalg.normalize([3.0, 4.0])[0], [0.6, 0.8]),
    "decode_raw": (lambda: jf.io.decode_raw(["a", "abc"], jf.uint8, fixed_length=2), [[97, 0], [97, 98]]),
    "sparse_transpose": (lambda: jf.sparse.to_dense(jf.sparse.transpose(jf.sparse.from_dense(Z))), Z.T),
    "sparse_concat": (lambda: jf.sparse.to_dense(jf.sparse.concat(1, [jf.sparse.from_dense(X)] * 2)), np.tile(X, 2)),
    "sparse_add": (lambda: jf.sparse.to_dense(jf.sparse.add(*[jf.sparse.from_dense(X)] * 2)), 2 * X),
    "sparse_add_dense": (lambda: jf.sparse.add(X, jf.sparse.from_dense(X)), 2 * X),
    "sparse_reduce_sum": (lambda: jf.sparse.reduce_sum(jf.sparse.from_dense(X)), X.sum()),
    "sparse_segment_mean": (lambda: jf.sparse.segment_mean(X, [0, 2], [0, 0], 2), [(X[0] + X[2]) / 2, 0 * X[0]]),
    "fftshift": (lambda: jf.signal.fftshift(X), np.fft.fftshift(X)),
    "ifftshift": (lambda: jf.signal.ifftshift(X, -2), np.fft.ifftshift(X, -2)),
    "overlap_and_add": (lambda: jf.signal.overlap_and_add(np.ones((2, 2, 3)), 2), [[1, 1, 2, 1, 1]] * 2),
    "inverse_stft": (lambda: jf.signal.inverse_stft(np.fft.rfft(X), 3, 3, window_fn=None), X[:, :3].ravel()),
    "mfccs": (lambda: jf.signal.mfccs_from_log_mel_spectrograms([3.0, 1.0]), [4, 2**0.5]),
    "rot90": (lambda: jf.image.rot90(Z, 3), np.rot90(Z, 3)),
    "central_crop": (lambda: jf.image.central_crop(Y[..., None], 0.5), Y[1:3, 1:4, None]),
    "crop_or_pad": (lambda: jf.image.resize_with_crop_or_pad(Z, 5, 1), np.pad(Z[:, 1:2], [(1, 2), (0, 0), (0, 0)])),
    "resize_with_pad": (lambda: jf.image.resize_with_pad(Z[None], 4, 3), [np.pad(Z, [(1, 1), (0, 0), (0, 0)])]),
    "psnr": (lambda: jf.image.psnr(Z, Z + 0.1, 1.0), 20),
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


def test_random_crops_and_flips_are_parts_of_the_image(graph):
    image = np.arange(4.0).reshape(1, 4, 1)
    jf.random.set_seed(0)
    crops = run([jf.image.random_crop(image, [1, 3, 1]) for _ in range(12)])
    flips = run(jf.image.random_flip_left_right([image] * 12))
    assert {tuple(crop.ravel()) for crop in crops} == {(0, 1, 2), (1, 2, 3)}
    assert {tuple(flip.ravel()) for flip in flips} == {(0, 1, 2, 3), (3, 2, 1, 0)}


@pytest.mark.parametrize(
    ("check", "good", "bad"),
    [
        (jf.debugging.assert_none_equal, ([1, 2], 3), ([1, 2], 2)),
        (jf.debugging.assert_near, (1.0, 1.0000001), (1.0, 1.001)),
        (jf.debugging.assert_positive, ([1, 2],), ([1, 0],)),
        (jf.debugging.assert_non_negative, ([1, 0],), ([1, -1],)),
        (jf.debugging.assert_rank, (X, 2), (X, 1)),
    ],
)
def test_a_check_fails_only_when_it_should(graph, check, good, bad):
    run(check(*good))
    with pytest.raises(jf.errors.InvalidArgumentError, match="not so"):
        run(check(*bad, message="not so"))


def test_static_values_are_those_that_hold_in_every_run(graph):
    x = jf.placeholder(jf.float32, [2, 3])
    assert jf.get_static_value(jf.shape(x) * 2).tolist() == [4, 6]
    assert jf.get_static_value(x) is None
    seen = []
    jf.while_loop(lambda i: i < 3, lambda i: seen.append(jf.get_static_value(i)) or i + 1, [0])
    assert seen == [None]
    assert [jf.is_tensor(value) for value in (x, jf.Variable(1), X)] == [True, True, False]


def test_raw_ops_take_and_give_what_tensorflows_do(graph):
    by_each_name = [jf.raw_ops.Split(value=X, num_split=2, **{axis: 1}) for axis in ("axis", "split_dim")]
    np.testing.assert_array_equal(run(by_each_name), [np.split(X, 2, 1)] * 2)
    assert run(jf.raw_ops.TopKV2(input=LABELS, k=2).indices).tolist() == [0, 2]
    np.testing.assert_allclose(run(jf.raw_ops.MatMul(a=X, b=Y, grad_a=True)), X @ Y, 1e-5)
    with pytest.raises(jf.errors.InvalidArgumentError, match="MatMul takes the inputs"):
        jf.raw_ops.MatMul(a=X, b=Y, transpose=True)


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
