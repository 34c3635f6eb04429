"""The NumPy kernels of tables, Examples, and sparse and ragged tensors."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest

import jitflow as jf
from jitflow import errors, protos
from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.features import lookup
from tests.support.calls import answer, listed, longs, text
from tests.support.state import Ops

WORDS_TO_IDS = {"key_dtype": jf.string, "value_dtype": jf.int64}
SPARSE = longs([[0, 2], [2, 0], [2, 1]]), longs([5, 6, 7]), longs([3, 3])


def test_tables_are_shared_by_name_and_filled_once():
    ops = Ops()
    table = ops.HashTableV2(shared_name="words", **WORDS_TO_IDS)
    for _ in range(2):
        ops.InitializeTableV2(table, text(["a", "b"]), longs([1, 2]))
    same = ops.HashTable(shared_name="words", name="other", **WORDS_TO_IDS)
    assert ops.LookupTableFind(same, text([["b", "c"]]), longs(-1)).tolist() == [[2, -1]]
    with pytest.raises(errors.FailedPreconditionError, match="other entries"):
        ops.InitializeTableV2(table, text(["a"]), longs([3]))
    with pytest.raises(errors.FailedPreconditionError, match="two values"):
        ops.InitializeTableV2(ops.HashTableV2(**WORDS_TO_IDS), text(["a", "a"]), longs([1, 2]))
    with pytest.raises(errors.InvalidArgumentError, match="another form"):
        ops.MutableHashTableV2(shared_name="words", **WORDS_TO_IDS)


def test_mutable_table_of_tensors_from_several_threads():
    ops = Ops()
    table = ops.MutableHashTableOfTensorsV2(key_dtype=jf.int64, value_dtype=jf.int64, value_shape=ShapeAttr((2,)))
    insert = partial(lookup.insert, table.held, Tin=jf.int64, Tout=jf.int64)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda key: insert(longs(key), longs([key, -key])), range(100)))
    ops.LookupTableRemoveV2(table, np.arange(2, 100))
    assert ops.LookupTableFindV2(table, longs([1, 2]), longs([9, 9])).tolist() == [[1, -1], [9, 9]]
    keys, values = ops.LookupTableExportV2(table, Tkeys=jf.int64, Tvalues=jf.int64)
    assert sorted(zip(keys.tolist(), values.tolist(), strict=True)) == [(0, [0, 0]), (1, [1, -1])]


def test_dense_table_skips_free_buckets():
    ops = Ops()
    table = ops.MutableDenseHashTableV2(longs(-1), longs(-2), value_dtype=jf.float32)
    ops.LookupTableImportV2(table, longs([[-1], [4], [-2]]), [[0.0], [1.5], [0.0]])
    assert ops.LookupTableSizeV2(table).tolist() == 1
    assert ops.LookupTableFindV2(table, longs([4, 5]), 0.5).tolist() == [1.5, 0.5]


def test_table_from_a_text_file(tmp_path):
    (tmp_path / "words").write_bytes(b"a\t10\r\nb\t20\nc")
    ops, path = Ops(), text(str(tmp_path / "words"))
    by_line, by_column = (ops.HashTableV2(name=name, **WORDS_TO_IDS) for name in "xy")
    ops.InitializeTableFromTextFileV2(by_line, path, key_index=0, value_index=-1, offset=5)
    assert ops.LookupTableFindV2(by_line, text(["c", "a"]), longs(0)).tolist() == [7, 5]
    with pytest.raises(errors.InvalidArgumentError, match="line 3"):
        ops.InitializeTableFromTextFileV2(by_column, path, key_index=0, value_index=1)
    ops.InitializeTableFromTextFileV2(by_column, path, key_index=0, value_index=1, vocab_size=2)
    assert ops.LookupTableFindV2(by_column, text(["b", "c"]), longs(0)).tolist() == [20, 0]


@pytest.mark.parametrize(
    "contents, attrs, expected",
    [
        (b"", {}, errors.OutOfRangeError),
        (b"\r", {}, errors.OutOfRangeError),
        (b"a\n", {"vocab_size": 0}, errors.OutOfRangeError),
        (b"", {"vocab_size": 2}, errors.InvalidArgumentError),
        (b"a\n", {"vocab_size": 2}, errors.InvalidArgumentError),
        (b"a\n", {"vocab_size": -2}, errors.InvalidArgumentError),
        (b"a\n\n", {}, errors.InvalidArgumentError),
        (b"a\n", {"delimiter": ""}, errors.InvalidArgumentError),
        (b"a\nb\n\n", {"vocab_size": 2}, {b"a": 0, b"b": 1}),
        (b"a\rb\r\nc\r", {}, {b"a\rb": 0, b"c": 1}),
        (b"a\t1", {"key_index": 0, "value_index": 1, "offset": 5}, {b"a": 6}),
    ],
)
def test_the_edges_of_a_vocabulary_file(tmp_path, contents, attrs, expected):
    (tmp_path / "words").write_bytes(contents)
    ops, types = Ops(), (jf.string, jf.int32 if "offset" in attrs else jf.int64)
    table = ops.HashTableV2(key_dtype=types[0], value_dtype=types[1])
    with nullcontext() if isinstance(expected, dict) else pytest.raises(expected):
        attrs = {"key_index": -2, "value_index": -1, **attrs}
        ops.InitializeTableFromTextFileV2(table, text(str(tmp_path / "words")), **attrs)
        keys, values = ops.LookupTableExportV2(table, Tkeys=types[0], Tvalues=types[1])
        assert dict(zip(keys.tolist(), values.tolist(), strict=True)) == expected


def test_files_outside_the_readable_folder_are_refused(tmp_path):
    ops, folder = Ops(), tmp_path / "model"
    folder.mkdir()
    (folder / "inside").write_text("in")
    (tmp_path / "model-notes").write_text("out")
    (folder / "link").symlink_to(tmp_path / "model-notes")
    os.mkfifo(folder / "pipe")
    assert ops.ReadFile(text(f"{folder}/link")).tolist() == b"out"
    ops.resources.readable_folder = folder
    assert ops.ReadFile(text(f"{folder}/inside")).tolist() == b"in"
    for name in ("/link", "/../model-notes", "-notes"):
        with pytest.raises(errors.PermissionDeniedError):
            ops.ReadFile(text(f"{folder}{name}"))
    with pytest.raises(errors.NotFoundError):
        ops.ReadFile(text(f"{folder}/pipe"))


def parse(examples, default, shape):
    keys = text([]), text(["tags"]), text(["size"]), text(["tags"])
    types = {"sparse_types": (jf.string,), "ragged_value_types": (jf.string,), "ragged_split_types": (jf.int64,)}
    serialized = text([jf.encode_example(example) for example in examples])
    return listed(
        "ParseExampleV2", serialized, *keys, longs(default), num_sparse=1, dense_shapes=(ShapeAttr(shape),), **types
    )


def test_examples():
    examples = [{"size": [1, 2]}, {"tags": ["x", "y"]}]
    assert parse(examples, [8, 9], (2,)) == [
        [[1, 0], [1, 1]],
        [b"x", b"y"],
        [2, 2],
        [[1, 2], [8, 9]],
        [b"x", b"y"],
        [0, 0, 2],
    ]
    assert parse(examples, -1, (None,))[3] == [[1, 2], [-1, -1]]


@pytest.mark.parametrize(
    ("example", "cause"), [({}, "required"), ({"size": [1]}, "2 values"), ({"size": [1.0, 2.0]}, "float_list")]
)
def test_examples_that_do_not_fit(example, cause):
    with pytest.raises(errors.InvalidArgumentError, match=f"'size'.*{cause}"):
        parse([example], [], (2,))


def test_sequence_examples():
    example = protos.SequenceExample()
    for step in [1, 2], [3, 4]:
        example.feature_lists.feature_list["steps"].feature.add().int64_list.value.extend(step)
    results = listed(
        "ParseSequenceExample",
        text([b"", example.SerializeToString()]),
        text([]),
        feature_list_dense_missing_assumed_empty=("steps",),
        context_sparse_keys=(),
        context_dense_keys=(),
        feature_list_sparse_keys=("steps",),
        feature_list_dense_keys=("steps",),
        Nfeature_list_sparse=1,
        Nfeature_list_dense=1,
        feature_list_sparse_types=(jf.int64,),
        feature_list_dense_types=(jf.int64,),
        feature_list_dense_shapes=(ShapeAttr((2,)),),
    )
    assert results[:3] == [[[1, 0, 0], [1, 0, 1], [1, 1, 0], [1, 1, 1]], [1, 2, 3, 4], [2, 2, 2]]
    assert results[3:] == [[[[0, 0], [0, 0]], [[1, 2], [3, 4]]], [0, 2]]


def test_arranging_sparse_tensors():
    indices, values, shape = SPARSE
    assert listed("SparseReshape", indices, shape, longs([-1])) == [[[2], [6], [7]], [9]]
    assert listed("SparseFillEmptyRows", *SPARSE, longs(9)) == [
        [[0, 2], [1, 0], [2, 0], [2, 1]],
        [5, 9, 6, 7],
        [False, True, False],
        [0, 2, 3],
    ]
    assert listed("SparseReorder", indices[::-1], values, shape) == [indices.tolist(), [7, 6, 5]]
    assert listed("SparseSlice", *SPARSE, longs([1, 1]), longs([5, 5])) == [[[1, 0]], [7], [2, 2]]
    assert listed("SparseConcat", indices, indices, values, -values, shape, shape, concat_dim=1)[1:] == [
        [5, -5, 6, 7, -6, -7],
        [3, 6],
    ]


def test_sparse_algebra():
    dense, other = longs([[0, 0, 5], [0, 0, 0], [6, 7, 0]]), np.arange(9).reshape(3, 3)
    assert listed("SparseTensorDenseMatMul", *SPARSE, other, adjoint_a=True) == (dense.T @ other).tolist()
    assert listed("SparseTensorDenseAdd", *SPARSE, other) == (dense + other).tolist()
    assert listed("SparseReduceSum", *SPARSE, -1) == [5, 0, 13]
    assert listed("SparseReduceMax", SPARSE[0], -SPARSE[1], SPARSE[2], 1) == [-5, 0, -6]
    assert listed("SparseDenseCwiseMul", *SPARSE, longs([[1], [2], [3]])) == [5, 18, 21]
    assert listed("SparseAdd", *SPARSE, longs([[1, 1], [2, 0]]), longs([0, -6]), SPARSE[2], longs(1))[1] == [5, 0, 7]
    with pytest.raises(errors.InvalidArgumentError, match=r"indices\[1\] = \[2, 0\]"):
        answer("SparseTensorDenseMatMul", *SPARSE[:2], longs([2, 3]), other)


def test_crosses_sets_and_distances():
    assert listed("SparseCrossV2", *SPARSE, text([["a"], ["b"], ["c"]]), text("+"), N=1, sparse_types=(jf.int64,))[
        1
    ] == [b"5+a", b"6+c", b"7+c"]
    assert listed("DenseToSparseSetOperation", longs([[5, 1], [2, 2], [7, 6]]), *SPARSE, set_operation="a-b") == [
        [[0, 0], [1, 0]],
        [1, 2],
        [3, 1],
    ]
    assert listed("EditDistance", *SPARSE, SPARSE[0], longs([5, 7, 7]), SPARSE[2]) == [0, 0, 0.5]


def test_ragged_tensors():
    splits, values = answer("RaggedRange", [0, 5, 9], [2, 5, 6], [1, 1, -1])
    assert listed("RaggedTensorToTensor", longs(-1), values, -1, splits, row_partition_types=("ROW_SPLITS",)) == [
        [0, 1, -1],
        [-1, -1, -1],
        [9, 8, 7],
    ]
    assert listed("RaggedTensorToSparse", splits, values)[::2] == [[[0, 0], [0, 1], [2, 0], [2, 1], [2, 2]], [3, 3]]
    assert listed("RaggedGather", splits, values, [2, 0], OUTPUT_RAGGED_RANK=1) == [[0, 3, 5], [9, 8, 7, 0, 1]]
    assert listed("RaggedBincount", splits, values, 2, []) == [[1, 1], [0, 0], [0, 0]]
