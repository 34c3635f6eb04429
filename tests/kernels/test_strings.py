"""The native string kernels against the NumPy ones. The array kernels' tests cover the ops that move strings."""

import numpy as np
import pytest

import jitflow as jf
from jitflow import dtypes
from jitflow.kernels.choice import select_kernel
from tests.ops.arrays.calls import call
from tests.support.calls import check_native, is_served, longs, text
from tests.support.kernels import node_for
from tests.support.state import Ops

WORDS = text(["", " a  b ", "Hello, Wörld", "a,b;;c,", ",", "\t x\n", b"\xff\0", "a<>b<><>c<", "@AZ[`az{"])
GRID = text(np.arange(24).astype("S").reshape(2, 3, 4))


@pytest.mark.parametrize("buckets", [7, 2**62 + 1])
def test_fingerprints_of_every_length(buckets):
    strings = text([np.random.default_rng(length).bytes(length) for length in range(200)])
    check_native("StringToHashBucketFast", strings, num_buckets=buckets)


@pytest.mark.parametrize("op", ["Equal", "NotEqual"])
@pytest.mark.parametrize("other", [text(""), text(","), WORDS[::-1].copy()])
def test_comparison(op, other):
    check_native(op, WORDS, other)
    check_native(op, other, WORDS)


@pytest.mark.parametrize("op", ["StringLower", "StringUpper"])
def test_case_changes_leave_other_alphabets_to_python(op):
    check_native(op, WORDS)
    check_native(op, WORDS[-2:], encoding="utf-8")
    assert not is_served(call(op, WORDS, encoding="utf-8"))


@pytest.mark.parametrize("pattern", [r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']', "[[:punct:]]", r"[a-c\s]"])
@pytest.mark.parametrize("rewrite", ["", " "])
def test_replacing_a_class_of_characters(pattern, rewrite):
    check_native("StaticRegexReplace", WORDS, pattern=pattern, rewrite=rewrite)


@pytest.mark.parametrize("pattern", ["[^a]", r"[\W]", "[[:^alpha:]]", "[a][b]", "[a]+", "[ö]", r"[\xf6]", "[z-a]"])
def test_other_patterns_are_left_to_re2(pattern):
    assert not select_kernel(node_for("StaticRegexReplace", [WORDS], pattern=pattern, rewrite=""))


def test_integers_as_text():
    assert is_served(call("AsString", longs([0, 7, -10, 2**63 - 1, -(2**63)])))
    check_native("AsString", -42)


@pytest.mark.parametrize("separator", ["", " ", ",;", "<>"])
def test_splitting(separator):
    check_native("StringSplit", WORDS, text(separator))
    check_native("StringSplit", WORDS, text(separator), skip_empty=False)
    check_native("StringSplitV2", WORDS, text(separator))


def test_joining():
    check_native("StringJoin", text("<"), WORDS, WORDS, separator="a long separator")
    for axis in (0, 1, -1):
        check_native("ReduceJoin", GRID, axis, separator="-", keep_dims=axis == 1)


@pytest.mark.parametrize("widths", [(1,), (2, 3), (5,)])
@pytest.mark.parametrize("pad_width", [0, 1, -1])
def test_ngrams(widths, pad_width):
    attrs = {"separator": "|", "left_pad": "<left pad>", "right_pad": "", "preserve_short_sequences": True}
    check_native("StringNGrams", WORDS, longs([0, 6, 6, 7, 9]), ngram_widths=widths, pad_width=pad_width, **attrs)


def test_lists_of_strings():
    ops = Ops(native=True)
    tensors = ops.TensorListFromTensor(GRID, -1)
    assert ops.TensorListGetItem(tensors, 1, -1, element_dtype=dtypes.string).tolist() == GRID[1].tolist()
    assert ops.TensorListStack(tensors, -1, element_dtype=dtypes.string).tolist() == GRID.tolist()
    assert ops.TensorListGather(tensors, [1, 1], -1, element_dtype=dtypes.string).tolist() == GRID[[1, 1]].tolist()
    assert not ops.by_numpy


@pytest.mark.parametrize("use", [jf.strings.lower, lambda x: jf.reshape(x, [-1]), lambda x: jf.stack([x, x])])
def test_an_old_handle_is_not_read_as_a_string(use):
    with jf.Graph() as graph:
        result = use(jf.raw_ops.TensorArrayV2(size=2, dtype=jf.float32))
    with jf.Session(graph, jit="unfused") as session, pytest.raises(jf.errors.UnimplementedError, match="handle of"):
        session.run_sync(result)
