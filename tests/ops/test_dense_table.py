import numpy as np
import pytest

import jitflow as jf
from jitflow.errors import InvalidArgumentError

raw = jf.raw_ops


def dense_table(**given):
    usual = {"empty_key": np.int64(-1), "deleted_key": np.int64(-2), "value_dtype": jf.int64, "initial_num_buckets": 4}
    return raw.MutableDenseHashTableV2(**usual | given)


def run_in_order(graph, *steps):
    with jf.Session(graph, jit="off") as session:
        return [session.run_sync(step) for step in steps][-1]


@pytest.mark.parametrize(
    ("wrong", "problem"),
    [
        ({"deleted_key": np.int64(-1)}, "cannot be equal"),
        ({"deleted_key": np.int64([-2])}, "same shape"),
        ({"empty_key": np.int64([[1]]), "deleted_key": np.int64([[2]])}, "scalars or vectors"),
        ({"value_shape": [2, 2]}, "scalars or vectors"),
        ({"initial_num_buckets": 12}, "power of 2"),
        ({"initial_num_buckets": 2}, "at least 4"),
        ({"max_load_factor": 1.0}, "between 0 and 1"),
    ],
)
def test_a_table_that_tensorflow_refuses_is_refused(wrong, problem):
    with jf.Graph() as graph:
        size = raw.LookupTableSizeV2(table_handle=dense_table(**wrong))
    with pytest.raises(InvalidArgumentError, match=problem):
        run_in_order(graph, size)


def test_an_export_has_every_bucket():
    with jf.Graph() as graph:
        table = dense_table()
        insert = raw.LookupTableInsertV2(
            table_handle=table, keys=np.int64([1, 9, 17, 6]), values=np.int64([1, 2, 3, 4])
        )
        remove = raw.LookupTableRemoveV2(table_handle=table, keys=np.int64([9]))
        export = list(raw.LookupTableExportV2(table_handle=table, Tkeys=jf.int64, Tvalues=jf.int64))
    keys, values = run_in_order(graph, insert, remove, export)
    assert keys.T.tolist() == [[-1, 1, -2, -1, 17, -1, 6, -1]] and values.T.tolist() == [[0, 1, 2, 0, 3, 0, 4, 0]]


def test_vector_keys_go_in_tensorflows_buckets_and_give_a_value_each():
    stored = np.int64([[-67, 2], [93, -112]])
    with jf.Graph() as graph:
        table = dense_table(empty_key=np.int64([0, 0]), deleted_key=np.int64([0, 1]), initial_num_buckets=8)
        insert = raw.LookupTableInsertV2(table_handle=table, keys=stored, values=np.int64([5, 6]))
        keys = jf.placeholder_with_default(np.int64([[93, -112], [0, 2], [-67, 2]]), [None, None])
        found = raw.LookupTableFindV2(table_handle=table, keys=keys, default_value=np.int64(-1))
        buckets = raw.LookupTableExportV2(table_handle=table, Tkeys=jf.int64, Tvalues=jf.int64)[0]
    assert len(found.shape) == 1
    with jf.Session(graph, jit="off") as session:
        session.run_sync(insert)
        assert session.run_sync(found).tolist() == [6, -1, 5]
        assert session.run_sync(buckets)[:2].tolist() == stored.tolist()
        for wrong, problem in [([[1, 2, 3]], "must end in"), ([[0, 1]], "empty or deleted")]:
            with pytest.raises(InvalidArgumentError, match=problem):
                session.run_sync(found, {keys: wrong})
