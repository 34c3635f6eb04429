import itertools

import numpy as np
import pytest

import jitflow as jf

ops = jf.raw_ops
FORMS = {
    "sums": lambda z, w: -z + w - (1 + 2j),
    "products": lambda z, w: z * w + ops.Square(x=z) * z**3,
    "quotient": lambda z, w: z / w,
    "exponential": lambda z, w: ops.Exp(x=ops.Conj(input=z)),
    "logarithm": lambda z, w: ops.Log(x=z),
    "polar": lambda z, w: ops.Complex(
        real=ops.ComplexAbs(x=z, Tout=jf.float64), imag=ops.Angle(input=w, Tout=jf.float64), Tout=jf.complex128
    ),
    "selection": lambda z, w: jf.where(
        ops.Equal(x=z, y=w), z * 2, jf.cast(ops.Imag(input=w * z, Tout=jf.float64), z.dtype)
    ),
    "total": lambda z, w: z - jf.reduce_mean(w * w),
}
ORDINARY = [complex(*pair) for pair in itertools.product([0.0, -0.75, 3.0], [0.0, 1.5, -20.0])]


async def results(form, z, w):
    """Return a loop's results as written and as fused, and what the latter leaves to Python."""
    with jf.Graph() as graph:
        x, y, count = (
            jf.placeholder(jf.complex128, z.shape),
            jf.placeholder(jf.complex128, w.shape),
            jf.placeholder(jf.int32, ()),
        )
        out = jf.while_loop(lambda i, _: i < count, lambda i, value: (i + 1, form(value, y)), (0, x))[1]
    answers = []
    for jit in ("off", "auto"):
        async with jf.Session(graph, jit=jit) as session:
            call = session.make_callable(out, [x, y, count])
            await call.warm_up(z, w, 1)
            answers.append(await call(z, w, 1))
            explanation = str(session.explain(out, [x, y, count]))
    return *answers, explanation


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
async def test_complex_arithmetic_in_a_loop_needs_no_python(form):
    z, w = np.array(list(itertools.product(ORDINARY, repeat=2))).T
    expected, got, explanation = await results(form, z, w)
    np.testing.assert_allclose(got.view(float), expected.view(float), rtol=1e-12, atol=1e-9)
    assert "Run by Python" not in explanation


@pytest.mark.parametrize("name", ["quotient", "polar"])
async def test_large_and_small_parts_do_not_overflow_early(name):
    z = np.array([1e300 + 1e300j, 1e-300 - 2e-300j, complex(np.inf, np.nan), 1e200])
    expected, got, _ = await results(FORMS[name], z, z[[0, 1, 0, 0]] * 2)
    np.testing.assert_allclose(got.view(float), expected.view(float), rtol=1e-12)
