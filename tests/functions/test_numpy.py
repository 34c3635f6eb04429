"""Each expression is compared with NumPy: in a function, and for some on the tensors of a graph."""

import math
import warnings

import numpy as np
import pytest

import jitflow as jf
from tests.support.functions import assert_as_python, assert_same, interpreted

_rng = np.random.default_rng(3)
VALUES = {
    "v": _rng.normal(size=5),
    "w": _rng.normal(size=5).astype(np.float32),
    "m": _rng.normal(size=(3, 5)),
    "s": _rng.normal(size=(3, 3)) + 3 * np.eye(3),
    "t": _rng.normal(size=(2, 3, 5)).astype(np.float32),
    "i": np.array([3, -2, 0, 3, 1]),
    "j": np.array([200, 7, 0, 3, 100], np.uint8),
    "b": np.array([True, False, True, True, False]),
    "z": _rng.normal(size=5) + 1j * _rng.normal(size=5),
    "odd": np.array([1.0, np.inf, np.nan, -0.0, -np.inf]),
    "n": 3,
    "x": 0.7,
}

UNARY = (
    "abs absolute fabs negative positive sign square sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin "
    "arccos arctan sinh cosh tanh arcsinh arccosh arctanh floor ceil trunc rint round isnan isinf isfinite signbit "
    "logical_not conj real imag angle deg2rad rad2deg nan_to_num sum prod mean var std max min ptp any all argmax "
    "argmin cumsum cumprod count_nonzero nansum nanmean nanmax nanmin median sort unique ravel flip diff copy "
    "zeros_like ones_like flatnonzero argwhere shape size ndim atleast_2d diag"
)
BINARY = (
    "add subtract multiply divide power maximum minimum fmax fmin arctan2 hypot logaddexp copysign heaviside equal "
    "not_equal less less_equal greater greater_equal logical_and logical_or logical_xor isclose allclose array_equal "
    "dot vdot inner outer kron append convolve correlate isin"
)
GROUPS = {
    "floats": [f"np.{name}(w)" for name in UNARY.split()],
    "integers": [f"np.{name}(i)" for name in UNARY.split()],
    "not finite": [f"np.{name}(odd)" for name in UNARY.split()],
    "pairs": [f"np.{name}(v, w)" for name in BINARY.split()],
    "mixed pairs": [f"np.{name}(i, j)" for name in BINARY.split()],
    "promotion": """w + 1; w * x; w + v; i / 2; i * x; j + n; j * 2; j + i; b + b; b * 2; b + x; w + n; j - 9; i // 2;
        i % 3; v // 0.3; v % -0.3; v ** 2; i ** 2; 2 ** j; j << 1; j >> n; i << 70; ~b; ~j; -j; b & (v > 0); b ^ b;
        j > -1;
        j == 456; w * np.float64(2); w[0] + x; i[0] / n; z * w; abs(z); z.real; w + [1, 2, 3, 4, 5]; np.float32(x) * n;
        1.0 // (x - 0.6); divmod(i, 2); j.astype(np.uint64) > i; v.astype(int); np.where(b, w, 0); np.where(b, 1, x)""",
    "python numbers": """n / 2; -n // 2; -n % 2; n ** 2; n ** -1; 2 ** n; x ** n; n << 4; n & 6; abs(-n); int(-x * 9);
        float(n); round(x * 5); round(2.5 + n - n); bool(n); divmod(n, -2); min(n, 2); max(x, n, 1); math.sqrt(n);
        math.log(x, 2); math.floor(-x); math.ceil(x); math.exp(x); math.sin(x); math.atan2(x, n); math.hypot(x, n);
        math.erf(x); math.isclose(x, 0.7); math.lgamma(x); (n > 2) + (n > 1); v[0].item(); int(i[0]);
        math.log2(n + 5)""",
    "indexing": """v[n]; v[-n]; m[1]; m[:, n]; m[::-1, 1:n]; t[..., None, 0]; v[i]; m[:, i]; v[b]; m[m > 0];
    m[[0, 2], [1, 3]];
        t[0][1][n]; m[:, b]; v[n:99]; v[n::-1]; np.take(m, i, 1); np.take_along_axis(m, m.argsort(1), 1);
        np.nonzero(m > 0);
        np.where(b); np.delete(v, n); v.tolist(); np.unravel_index(m.argmax(), m.shape);
        np.select([v > 0, b], [v, -v])""",
    "axes": """t.sum(1); t.sum((0, -1), keepdims=True); t.mean(axis=-1); t.std(0, ddof=1); t.max(2); t.argmin(1);
    b.sum();
        t.argmax(keepdims=True); j.sum(); t.cumsum(1); (t > 0).all(0); np.sort(t, 1); np.argsort(m, 0); np.median(m, 1);
        np.percentile(m, 30, 1); np.quantile(v, [0.1, 0.5]); np.average(m, 1, abs(v)); np.add.reduce(m); np.cov(m);
        np.multiply.outer(v, i); np.trapezoid(v, dx=x); np.diff(m, 2); np.max(v[:0], initial=0); b.max();
        np.flip(t, 1)""",
    "shapes": """t.T; t.mT; t.reshape(-1, n); t.reshape((n, 10)); t.transpose(1, 0, 2); t.swapaxes(0, 2); t.flatten();
    t.size;
        np.moveaxis(t, 0, -1); np.expand_dims(m, (0, 2)); m[:1].squeeze(0); np.broadcast_to(v, (n, 5));
        np.stack([v, w], 1);
        np.concatenate([m, m], 1); np.vstack([m, v]); np.hstack([v, x]); np.column_stack([v, i]); np.split(t, 2);
        len(m);
        np.array_split(v, 3); np.split(v, [1, n]); np.tile(v, (2, n)); np.repeat(v, n); np.repeat(m, [1, 0, 2], 0);
        m.nbytes;
        np.roll(m, n); np.roll(m, -1, 1); np.pad(m, 1); np.pad(v, (n, 7), "reflect"); np.pad(m, 2, "edge"); np.tril(m);
        np.pad(v, n, "wrap"); np.pad(v, 6, "symmetric"); np.triu(m, 1); np.meshgrid(v, i[:2]); np.clip(v, -x, 0.2)""",
    "creation": """np.zeros(n); np.ones((n, 2), int); np.full(n, x); np.full_like(i, 7); np.arange(n); np.arange(n, 0);
        np.arange(0, x, 0.1); np.arange(9, n, -2); np.linspace(0, x, n); np.linspace(v, w, 4, endpoint=False);
        np.eye(n);
        np.eye(n, 4, 1); np.array([[x, n], [1, w[0]]]); np.array([n, 1]); np.asarray(v, np.float32); np.vander(v, n);
        np.logspace(0, x, n); np.hanning(5) * v; np.zeros((70, 70)).sum() + x; np.identity(n); np.tri(n)""",
    "searching": """np.searchsorted(np.sort(v), w); np.searchsorted(np.sort(i), n, "right"); np.bincount(abs(i));
        np.bincount(abs(i), v, 6); np.unique(i, return_inverse=True, return_counts=True); np.interp(w, np.sort(v), i);
        np.polyval([1, x, 2], v); np.round(v, 1); np.sinc(v); n in i; sorted(i); np.argsort(v)""",
    "products": """m @ v; v @ m.T; v @ w; t @ v; s @ m; t @ t.mT; i @ i; b @ b; v[:3] @ t; m.dot(v); np.dot(t, t.mT);
        np.tensordot(t, m); np.einsum("ijk,jk->i", t, m); np.cross(s[0], s); np.trace(s); np.diag(m, 1); m.diagonal();
        np.convolve(v, w[:2], "same"); np.correlate(v[:2], w, "same"); np.convolve(v[:3], w, "valid"); z @ z""",
    "linear algebra": """np.linalg.norm(m); np.linalg.norm(v, 1); np.linalg.norm(m, np.inf); np.linalg.norm(m, 2);
        np.linalg.norm(m, axis=1, keepdims=True); np.linalg.norm(v, 3); np.linalg.norm(z); np.linalg.solve(s, v[:3]);
        np.linalg.solve(s, m); np.linalg.inv(s); np.linalg.det(s); np.linalg.slogdet(s)[1]; np.linalg.cholesky(s @ s.T);
        np.linalg.eigvalsh(s + s.T); abs(np.linalg.eigh(s + s.T)[1]); np.linalg.svd(m)[1]; np.linalg.pinv(m);
        abs(np.linalg.qr(s)[1]); np.linalg.matrix_power(s, 5); np.fft.fft(v); np.fft.ifft(z, 4); np.fft.rfft(m, axis=0);
        np.fft.irfft(z)""",
}
GROUPS = {
    name: group if isinstance(group, list) else list(map(str.strip, group.split(";"))) for name, group in GROUPS.items()
}


def _function_of(expressions):
    return eval(f"lambda {', '.join(VALUES)}: [{', '.join(expressions)}]", {"np": np, "math": math})


@pytest.mark.parametrize("group", GROUPS)
def test_expressions_give_what_numpy_gives(group):
    function = _function_of(GROUPS[group])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        expected = function(*VALUES.values())
    for expression, got, wanted in zip(GROUPS[group], interpreted(function)(*VALUES.values()), expected, strict=True):
        try:
            assert_same(got, wanted)
        except AssertionError as error:
            error.add_note(expression)
            raise


@pytest.mark.parametrize(
    "statement",
    [
        "v[n] = x",
        " v[-1] += 1",
        " m[1] = v",
        " m[:, n] = 0",
        " m[1:, ::2] *= x",
        " v[b] = 0",
        " v[b] = w[:3]",
        " v[i[1:]] = w[1:]",
        " v[...] = w",
        "\n    m[m < 0] *= -1",
        " m[[0, 2], [1, 1]] = x",
        " m[:, [0, 3]] = s[:, :2]",
        " t[0][1][2] = n",
        " m.T[0] = 1",
        " m.ravel()[n] = 0",
        " v.sort()",
        "\n    m[1].fill(x)",
        " np.add.at(v, i, w)",
        " np.add(v, 1, out=v)",
        " np.fill_diagonal(s, x)",
        " i[0] = x * 9",
        " v[1:] = v[:-1]",
        " w += v",
        "\n    v[::-1][0] = 5",
        " m.reshape(5, 3)[1] += 1",
        " v.copy()[0] = 1",
        " v[i][0] = 1",
        " m[n - 2] = 0",
        " np.copyto(m, v)",
        " m[1, 2:] = v[:n]",
        "\n    i += x",
        " v[9] = 0",
        " v[-9] = 0",
        " v[n + 2] = 0",
        " v[b[:3]] = 0",
        " m[0] = s[0]",
        " j[0] = n * 100",
        " v += m",
    ],
    ids=str.strip,
)
def test_writes_do_what_numpy_does(statement):
    namespace = {"np": np}
    exec(f"def write({', '.join(VALUES)}):\n    {statement.strip()}", namespace)
    if "v += m" in statement or "i += x" in statement:
        with pytest.raises((TypeError, ValueError)):
            jf.function(namespace["write"], jit="off")(*[np.copy(each)[()] for each in VALUES.values()])
    else:
        assert_as_python(namespace["write"], *VALUES.values())


def test_tensors_take_numpys_spelling():
    expressions = "np.exp(w); np.sum(m, 0); m.T; m @ v; t.reshape(-1, 5).mean(); w + v; i * 0.5; i.astype(np.float32)"
    function = _function_of(
        [*expressions.split(";"), "np.where(b, w, 0)", "np.linalg.norm(m)", "np.concatenate([v, w])"]
    )
    with jf.Graph() as graph:
        built = function(*[jf.constant(value) if np.ndim(value) else value for value in VALUES.values()])
    with jf.Session(graph, jit="off") as session:
        got = session.run_sync(built)
    assert_same([np.asarray(each)[()] for each in got], function(*VALUES.values()))


def test_an_array_beside_a_tensor_still_takes_its_dtype():
    with jf.Graph():
        x = jf.placeholder(jf.float32, [None])
        assert (np.ones(3) + x).dtype is (np.float64(2) * x).dtype is jf.float32
        assert (np.ones(3) < x).dtype is jf.bool
        with pytest.raises(jf.errors.InvalidArgumentError, match="in place"):
            x.sort()
        with pytest.raises(jf.errors.UnimplementedError, match=r"np\.histogram"):
            np.histogram(x)


def test_ops_compute_at_once_outside_a_graph():
    m = VALUES["m"]
    assert_same(jf.tanh(m), np.tanh(m))
    assert_same(jf.reduce_sum(m), m.sum())
    assert_same(jf.nn.softmax(m), np.exp(m) / np.exp(m).sum(1, keepdims=True))
    assert_same(jf.split(m, 3), np.split(m, 3))
    assert_same(jf.math.top_k(m, 2).values, -np.sort(-m)[:, :2])
    assert_same(jf.map_fn(lambda row: row * 2, m), m * 2)
    assert (jf.random.normal([4], seed=1) != jf.random.normal([4], seed=1)).all()
    with pytest.raises(jf.errors.InvalidArgumentError, match="Gather"):
        jf.gather(m, 7)
    with pytest.raises(jf.errors.FailedPreconditionError, match="no current graph"):
        jf.Variable(m)
