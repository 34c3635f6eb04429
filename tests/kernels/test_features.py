"""The native kernels of tables, sparse tensors and Examples against the NumPy ones."""

import numpy as np
import pytest

import jitflow as jf
from jitflow import protos
from jitflow.dtypes import as_dtype
from jitflow.errors import FailedPreconditionError, InvalidArgumentError
from jitflow.ops.attrs import ShapeAttr
from tests.ops.arrays.calls import call
from tests.support.calls import check_native, is_served, longs, normal, text
from tests.support.kernels import node_for, run_native
from tests.support.state import Ops

PLACES = longs([[0, 1], [0, 2], [2, 0], [3, 2]])
SHAPE = longs([5, 3])
VALUES = [normal(4), text(["a", "", "bc", "d"])]


@pytest.mark.parametrize("version", ["", "V2"])
def test_lookups_in_both_directions(version):
    words, numbers = text([f"word {number}" * (number % 4 + 1) for number in range(500)]), np.arange(500) << 32
    for keys, values, stranger, default in (words, numbers, b"", np.int64(-1)), (numbers, words, 5, text("?")):
        ops = Ops(native=True)
        table = ops.run(f"HashTable{version}", key_dtype=as_dtype(keys.dtype), value_dtype=as_dtype(values.dtype))
        with pytest.raises(FailedPreconditionError, match="not initialised"):
            ops.run(f"LookupTableFind{version}", table, keys, default)
        ops.run(f"LookupTableImport{version}", table, np.tile(keys, 2), np.tile(values, 2))
        ops.by_numpy.clear()
        found = ops.run(f"LookupTableFind{version}", table, np.array([*keys[::-1], stranger], keys.dtype), default)
        assert found.tolist() == [*values[::-1].tolist(), default.item()]
        assert ops.run(f"LookupTableSize{version}", table).tolist() == 500
        assert not ops.by_numpy
        with pytest.raises(InvalidArgumentError, match="maps"):
            ops.run(f"LookupTableFind{version}", table, values, default)


@pytest.mark.parametrize("new_shape", [[15], [-1, 3], [3, -1], [1, 5, 3]])
def test_sparse_reshape(new_shape):
    check_native("SparseReshape", PLACES, SHAPE, longs(new_shape))


@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize("places", [PLACES, PLACES[::-1].copy(), PLACES[:0]])
def test_fill_empty_rows(values, places):
    check_native("SparseFillEmptyRows", places, values[: len(places)], SHAPE, values[0, ...])


@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize("shape", [-1, [-1, -1], [2, 5], [6, 1]])
def test_ragged_to_dense(values, shape):
    inputs = longs(shape), values, values[2, ...]
    check_native("RaggedTensorToTensor", *inputs, longs([0, 3, 3, 4]), row_partition_types=("ROW_SPLITS",))
    kinds = "FIRST_DIM_SIZE", "VALUE_ROWIDS"
    check_native("RaggedTensorToTensor", *inputs, longs(4), longs([0, 0, 2, 2]), row_partition_types=kinds)


@pytest.mark.parametrize("buckets", [0, 100])
def test_hashed_cross(buckets):
    columns = PLACES, PLACES, VALUES[1], longs([1, -2, 3, 4]), SHAPE, SHAPE, np.arange(10).reshape(5, 2)
    types = {
        "sparse_types": (jf.string, jf.int64),
        "dense_types": (jf.int64,),
        "out_type": jf.int64,
        "internal_type": jf.int64,
    }
    check_native("SparseCross", *columns, N=2, hashed_output=True, num_buckets=buckets, hash_key=956888297470, **types)


EXAMPLES = text(
    [
        jf.encode_example({"size": [1.5, 2.5], "ids": [3, -4, 1 << 40], "tags": ["x", ""], "name": "n", "other": 1}),
        jf.encode_example({"size": [9.0, 9.0], "ids": [7]}) + jf.encode_example({"size": [3.0, 4.0]}),
        b"",
    ]
)
FEATURES = {
    "sparse_types": (jf.int64, jf.string),
    "Tdense": (jf.float32, jf.string),
    "dense_shapes": (ShapeAttr((2,)), ShapeAttr(())),
}
DEFAULTS = np.zeros(2, np.float32), text("nobody")
V2_INPUTS = text([]), text(["ids", "tags"]), text(["size", "name"]), text([]), *DEFAULTS
V2_ATTRS = {"num_sparse": 2, "ragged_value_types": (), "ragged_split_types": (), **FEATURES}


def test_examples():
    keys = map(text, ["ids", "tags", "size", "name"])
    check_native("ParseExample", EXAMPLES, text([]), *keys, *DEFAULTS, Nsparse=2, Ndense=2, **FEATURES)
    for examples in EXAMPLES, EXAMPLES[0, ...], EXAMPLES[:0]:
        check_native("ParseExampleV2", examples, *V2_INPUTS, **V2_ATTRS)


def test_damaged_examples_are_declined_or_read_alike():
    whole, served = EXAMPLES[0], 0
    for place in range(len(whole)):
        changed = (whole[:place] + bytes([byte]) + whole[place + 1 :] for byte in (0, 1, 0x0A, 0x7F, 0xFF))
        for damaged in whole[:place], *changed:
            made = call("ParseExampleV2", text([damaged]), *V2_INPUTS, **V2_ATTRS)
            try:
                protos.Example.FromString(damaged)
            except Exception:  # damage to a feature that is not wanted goes unseen natively, as it does in TensorFlow
                run_native(node_for(made.op, made.inputs, **made.attrs), made.inputs)
            else:
                served += is_served(made)
    assert served > 50
