import numpy as np
import pytest

import jitflow as jf
from tests.support.sketch import graph_def

GRAPH = """
node { name: "stored" op: "Const" attr { key: "dtype" value { type: %(type)d } }
  attr { key: "value" value { tensor { dtype: %(type)d tensor_shape { dim { size: 3 } } int_val: %(levels)s } } } }
node { name: "low" op: "Const" attr { key: "dtype" value { type: 1 } }
  attr { key: "value" value { tensor { dtype: 1 float_val: -1.2 } } } }
node { name: "high" op: "Const" attr { key: "dtype" value { type: 1 } }
  attr { key: "value" value { tensor { dtype: 1 float_val: 253.8 } } } }
node { name: "weights" op: "Dequantize" input: ["stored", "low", "high"]
  attr { key: "T" value { type: %(type)d } } attr { key: "mode" value { s: "%(mode)s" } } }
node { name: "negated" op: "Neg" input: "weights" attr { key: "T" value { type: 1 } } }
"""
QINT8, QUINT8 = 11, 12


@pytest.mark.parametrize(
    ("stored", "levels", "mode", "expected"),
    [
        (QUINT8, [0, 1, 255], "MIN_FIRST", [-1, 0, 254]),
        (QUINT8, [0, 1, 255], "MIN_COMBINED", [-1.2, -0.2, 253.8]),
        (QINT8, [-128, 0, 127], "MIN_COMBINED", [-1.2, 126.8, 253.8]),
        (QINT8, [-127, 0, 127], "SCALED", [-253.8, 0, 253.8]),
    ],
)
def test_weights_in_eight_bits_are_restored(stored, levels, mode, expected):
    with jf.Session(graph_def(GRAPH % {"type": stored, "levels": levels, "mode": mode}), jit="off") as session:
        weights, negated = session.run_sync(["weights:0", "negated:0"])
    np.testing.assert_allclose([weights, -negated], [expected] * 2, atol=1e-4)
