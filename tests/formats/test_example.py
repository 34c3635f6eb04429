import numpy as np
import pytest

from jitflow import protos
from jitflow.errors import InvalidArgumentError
from jitflow.formats.example import encode_example


def test_values_go_into_the_list_of_their_kind():
    given = {"n": 1 << 40, "b": [True], "f": np.float64([[0.5], [2]]), "s": ["é", b"\0"], "none": []}
    features = protos.Example.FromString(encode_example(given)).features.feature
    assert (features["n"].int64_list.value, features["b"].int64_list.value) == ([1 << 40], [1])
    assert features["f"].float_list.value == [0.5, 2]
    assert features["s"].bytes_list.value == ["é".encode(), b"\0"]
    assert features["none"].WhichOneof("kind") is None


@pytest.mark.parametrize("value", [["a", 1], 1j, {"nested": 1}, [[1], [1, 2]]])
def test_a_bad_value_is_named(value):
    with pytest.raises(InvalidArgumentError, match="'odd'"):
        encode_example({"odd": value})
