import numpy as np

import jitflow as jf
from jitflow import dtypes
from tests.support.calls import listed, longs, text

INDICES, VALUES, SHAPE = MATRIX = longs([[0, 0], [0, 2], [2, 1]]), np.float32([1, 1, -3]), longs([3, 3])
OTHER = longs([[0, 2], [1, 1]]), np.float32([5, -2]), SHAPE


def test_sparse_results_of_sparse_tensors():
    assert listed("SparseSoftmax", *MATRIX) == [0.5, 0.5, 1]
    assert listed("SparseReduceSumSparse", *MATRIX, [1]) == [[[0], [2]], [2, -3], [3]]
    assert listed("SparseReduceMaxSparse", *MATRIX, [0, 1], keep_dims=True) == [[[0, 0]], [1], [1, 1]]
    assert listed("SparseSparseMaximum", *MATRIX, *OTHER) == [[[0, 0], [0, 2], [1, 1], [2, 1]], [1, 5, 0, 0]]
    pieces = listed("SparseSplit", longs(1), *MATRIX, num_split=2)
    assert pieces == [[[0, 0], [2, 1]], [[0, 0]], [1, -3], [1], [3, 2], [3, 1]]


def test_entries_that_were_dropped_get_no_gradient():
    assert listed("SparseAddGrad", [7.0, 8.0], INDICES, OTHER[0], longs([[0, 2], [2, 1]])) == [[0, 7, 8], [7, 0]]
    assert listed("SparseSliceGrad", [9.0], INDICES, longs([1, 1]), longs([[1, 0]])) == [0, 0, 9]


def test_empty_ragged_rows_are_filled():
    filled = listed("RaggedFillEmptyRows", longs([0, 2]), [5, 6], longs(3), 9)
    assert filled == [[0, 1, 2], [5, 9, 6], [False, True, False], [0, 2]]


def test_ragged_columns_are_crossed_in_the_order_given():
    attrs = {
        "ragged_values_types": (dtypes.int64,),
        "ragged_splits_types": (dtypes.int64,),
        "Nsparse": 0,
        "sparse_values_types": (),
        "dense_types": (dtypes.string,),
        "out_values_type": dtypes.string,
        "out_row_splits_type": dtypes.int64,
    }
    columns = longs([1, 2]), longs([0, 2, 2]), text([["a"], ["b"]])
    crossed = listed("RaggedCross", *columns, input_order="DR", hashed_output=False, num_buckets=0, hash_key=0, **attrs)
    assert crossed == [[b"a_X_1", b"a_X_2"], [0, 2, 2]]


def test_a_loop_maps_over_the_rows_of_a_ragged_tensor():
    raw, types = jf.raw_ops, {"Tvalues": jf.float32, "input_ragged_rank": 0}
    with jf.Graph() as graph:
        values, splits = jf.placeholder(jf.float32, [None]), jf.placeholder(jf.int64, [None])
        variants = raw.RaggedTensorToVariant(rt_nested_splits=[splits], rt_dense_values=values, batched_input=True)
        rows, count = raw.TensorListFromTensor(tensor=variants, element_shape=-1), jf.shape(variants)[0]

        def step(index, results):
            item = raw.TensorListGetItem(input_handle=rows, index=index, element_shape=-1, element_dtype=jf.variant)
            _, row = raw.RaggedTensorFromVariant(encoded_ragged=item, output_ragged_rank=0, **types)
            item = raw.RaggedTensorToVariant(rt_nested_splits=[], rt_dense_values=jf.cumsum(row), batched_input=False)
            return index + 1, raw.TensorListSetItem(input_handle=results, index=index, item=item)

        empty = raw.TensorListReserve(element_shape=-1, num_elements=count, element_dtype=jf.variant)
        _, results = jf.while_loop(lambda index, _: index < count, step, (0, empty))
        stacked = raw.TensorListStack(input_handle=results, element_shape=-1, element_dtype=jf.variant)
        mapped = raw.RaggedTensorFromVariant(encoded_ragged=stacked, output_ragged_rank=1, **types)
    with jf.Session(graph, jit="off") as session:
        (new_splits,), sums = session.run_sync(mapped, {values: [1, 2, 3, 4], splits: [0, 3, 3, 4]})
    assert (new_splits.tolist(), sums.tolist()) == ([0, 3, 3, 4], [1, 3, 6, 4])


def test_ragged_variants_cross_between_devices():
    with jf.Graph() as graph:
        values = jf.placeholder(jf.int32, [3])
        with jf.device("/cpu:0"):
            parts = {"rt_nested_splits": [longs([0, 1, 3])], "rt_dense_values": values}
            variants = jf.raw_ops.RaggedTensorToVariant(**parts, batched_input=True)
        with jf.device("/cpu:1"):
            ranks = {"input_ragged_rank": 0, "output_ragged_rank": 1}
            ragged = jf.raw_ops.RaggedTensorFromVariant(encoded_ragged=variants, Tvalues=jf.int32, **ranks)
    with jf.Session(graph, jit="off", cpu_devices=2) as session:
        (splits,), found = session.run_sync(ragged, {values: [4, 5, 6]})
    assert (splits.tolist(), found.tolist()) == ([0, 1, 3], [4, 5, 6])
