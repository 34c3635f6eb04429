"""The vector emitter widens and rounds 16-bit floats as NumPy does, with and without the CPU's own instructions."""

import numpy as np
import pytest

from jitflow import dtypes
from jitflow.codegen.maths.loops import Elements, across, index_of
from jitflow.codegen.memory import I64, begin_entry
from tests.support.emitted import compiled, without_features


def converted(values, dtype):
    builder, result = begin_entry(0), np.zeros(values.size, dtype)
    source, target = (Elements.at(builder, I64(x.ctypes.data), x.dtype) for x in (values, result))
    for vectors, index in across(builder, index_of(builder, values.size), 8, 2):
        target.store(source.load(vectors, index), index)
    builder.ret(I64(0))
    compiled(builder.module)()
    return result


def assert_same_bits(got, expected):
    with np.errstate(invalid="ignore"):
        is_nan = np.isnan(expected)
        assert np.array_equal(np.isnan(got), is_nan)
    assert got[~is_nan].tobytes() == expected[~is_nan].tobytes()


@pytest.mark.parametrize("disabled", ["", "f16c,avx512"])
@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16])
def test_every_value_widens_and_ties_round_to_even(dtype, disabled):
    halves = np.arange(1, 1 << 16, dtype=np.uint16).view(dtype.dtype)
    with np.errstate(all="ignore"), without_features(disabled):
        exact = halves.astype(np.float32)
        assert_same_bits(converted(halves, np.float32), exact)
        ties = np.append(exact[:-1] / 2 + exact[1:] / 2, np.float32([65520, 2**-25, 3.4e38]))
        singles = np.concatenate([exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        assert_same_bits(converted(singles, dtype.dtype), singles.astype(dtype.dtype))
