"""Array, sparse, string and parsing ops at the edges. Each value and each refusal is that of TensorFlow 2.22."""

import numpy as np
import pytest

import jitflow as jf
from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import ShapeAttr
from tests.ops.arrays.calls import call, run
from tests.support.calls import answer, is_served, longs, text

NAN = np.nan
HUGE = longs([[1, 2]]), [1], longs([2**62, 4])
UNORDERED = longs([[1], [0]]), [1, 2], longs([2])
ONE_INTEGER = {"num_sparse": 0, "sparse_keys": (), "sparse_types": (), "dense_shapes": (ShapeAttr(()),)}
SEVEN_UNDER_A = jf.encode_example({"a": 7})
BYTES_AS_KEY = SEVEN_UNDER_A + jf.encode_example({"b": 1}).replace(b"b", b"\xff")
DAMAGED_B = SEVEN_UNDER_A + b"\n\x08\n\x06\n\x01b\x12\x01\xff"
ROW_SPLITS = ("ROW_SPLITS",)
NGRAMS = {"separator": "", "left_pad": "", "right_pad": "", "ngram_widths": (1,), "pad_width": 0}


def formatted(x, **attrs):
    return call("StringFormat", x, **attrs)


def replaced(pattern, rewrite, **attrs):
    return call("StaticRegexReplace", text("ab"), pattern=pattern, rewrite=rewrite, **attrs)


def csv(record, count, **attrs):
    return call("DecodeCSV", text(record), *[text(["-"])] * count, **attrs)


def serialized(*parts):
    return answer("SerializeSparse", *parts)


ANSWERS = [
    (formatted(text("é'\"\\\n\1\x7f")), [b'"\xc3\xa9\\\'\\"\\\\\\n\\001\\177"']),
    (formatted(np.zeros((2, 0), np.int32)), [b"[\n ...]"]),
    (formatted([1, 2], summarize=0), [b"[ ...]"]),
    (formatted(np.float16(0.1)[...]), [b"0.0999755859"]),
    (formatted(np.ones(4, np.complex64)), [b"[? ? ?...]"]),
    (call("AsString", np.uint8([3]), fill="+"), [[b"3"]]),
    (call("AsString", [NAN, 1.0], width=5, precision=1, fill="0"), [[b"  nan", b"001.0"]]),
    (call("AsString", -NAN), [b"-nan"]),
    (call("StringToNumber", text("nan(1)")), [NAN]),
    (call("StringToNumber", text("1.00000005960464477539062500000001")), [1 + 2**-23]),
    (call("RaggedTensorToTensor", -1, [1, 2, 3], 0, longs([0, 1, 2]), row_partition_types=ROW_SPLITS), [[[1], [2]]]),
    (call("StringUpper", text("a\0b"), encoding="utf-8"), [b"A"]),
    (call("DecodeBase64", text(["QQ", "QQ==", "QUI="])), [[b"A", b"A", b"AB"]]),
    (csv('a,"', 1, select_cols=(0,)), [b"a"]),
    (csv("a,\nb,", 3), [b"a", b"b", b"-"]),
    (replaced("a", r"\1"), [b"ab"]),
    (replaced("a", r"x\qy"), [b"xb"]),
    (replaced("a", r"x\qy", replace_global=False), [b"ab"]),
    (call("StaticRegexReplace", text(b"\xf4\x90\xc3\xa9"), pattern="", rewrite="."), [b".\xf4.\x90.\xc3\xa9."]),
    (call("UnsortedSegmentJoin", text(["", "a", "", "b"]), [0] * 4, 1, separator="-"), [[b"a--b"]]),
    (call("UnicodeDecode", text(b"\0a"), input_encoding="UTF16BE"), [[0, 1], [97]]),
    (call("ParseSingleExample", text(BYTES_AS_KEY), longs(0), dense_keys=("a",), **ONE_INTEGER), [7]),
    (call("ParseSingleExample", text(DAMAGED_B), longs(0), dense_keys=("a",), **ONE_INTEGER), [7]),
    (call("RaggedGather", longs([0, 2, 3]), [1, 2, 3], 1, OUTPUT_RAGGED_RANK=0), [[3]]),
    (call("RaggedGather", longs([0, 2]), longs([0, 1, 3]), [1, 2, 3], 0, OUTPUT_RAGGED_RANK=1), [[0, 1, 3], [1, 2, 3]]),
    (call("RaggedGather", longs([1, 2]), [1, 2, 3], [0], OUTPUT_RAGGED_RANK=1), [[0, 1], [2]]),
    (call("SparseAdd", *UNORDERED, longs([[1]]), [5], longs([2]), 0), [[[1], [0]], [6, 2], [2]]),
    (call("SparseSparseMaximum", *UNORDERED, longs([[0]]), [5], longs([2])), [[[0], [1], [0]], [5, 1, 2]]),
    (call("SparseReduceSum", longs([[0, 9]]), [3], longs([1, 2]), 1), [[3]]),
    (call("SparseReorder", *HUGE), [[[1, 2]], [1]]),
    (
        call(
            "DeserializeSparse",
            np.stack([serialized(*UNORDERED), serialized(longs([[2]]), [3], longs([3]))]),
            dtype=jf.int32,
        ),
        [[[0, 1], [0, 0], [1, 2]], [1, 2, 3], [2, 3]],
    ),
    (
        call(
            "DeserializeManySparse", answer("SerializeManySparse", longs([[1, 2]]), [4], longs([3, 5])), dtype=jf.int32
        ),
        [[[1, 2]], [4], [3, 5]],
    ),
    (call("MatrixDiagV3", [[3], [5]], [-3, -2], 3, 2, 9), [[[9, 9], [9, 9], [3, 9]]]),
    (call("TensorScatterMin", [1.0, NAN], [[0], [1]], [NAN, 0.0]), [[1, NAN]]),
    (call("UnravelIndex", longs(5), longs([2**61, 2])), [[2, 1]]),
]

REFUSALS = [
    (call("SparseReduceMax", *HUGE, [0]), "too many elements"),
    (call("SparseSlice", *HUGE, longs([0, 0]), longs([1, 1])), "too many elements"),
    (call("SparseSplit", longs(0), *HUGE, num_split=2), "too many elements"),
    (call("SetSize", *HUGE), "too many elements"),
    (call("SparseDenseCwiseMul", *HUGE, 1), "too many elements"),
    (call("SparseConcat", HUGE[0], HUGE[0], [1], [1], HUGE[2], HUGE[2], concat_dim=0), "too many elements"),
    (call("SparseConcat", *[longs([[0]])] * 2, [1], [1], longs([0]), longs([1]), concat_dim=0), "cannot have entries"),
    (call("SparseBincount", longs([[-2]]), [1], longs([4]), 3, np.float32([])), "outside the shape"),
    (call("SparseReduceSum", *UNORDERED, [[0]]), "reduction_axes"),
    (call("SparseDenseCwiseDiv", longs([[0]]), [1.0], longs([1]), 0.0), "by zero"),
    (call("SparseSliceGrad", [5.0], longs([[2]]), longs([0]), longs([[0]])), "not sliced"),
    (call("SetSize", longs([[0, 2]]), [1], longs([1, 1]), validate_indices=False), "outside the shape"),
    (call("SerializeManySparse", longs([[1, 0], [0, 0]]), [1, 2], longs([2, 1])), "out of order"),
    (call("SparseSegmentSum", np.zeros((2, 0)), [2], [0]), r"not in \[0, 2\)"),
    (call("SparseSegmentSum", [1.0], [0], [2**31 - 1]), "too large"),
    (call("DynamicStitch", [2**31 - 1], [1.0]), "too large"),
    (call("ReverseV2", 1, [0]), "out of range"),
    (call("DenseBincount", [[1, 1]], 2, [1.0, 2.0]), "weights must have shape"),
    (call("RaggedTensorToTensor", 5, [1], 0, longs([0, 1]), row_partition_types=ROW_SPLITS), "must be a vector"),
    (call("UnravelIndex", 1, [2**30, 4]), "fits in int32"),
    (call("StringToNumber", text("-0"), out_type=jf.uint32), "not a valid uint32"),
    (call("DecodeBase64", text("abcd=")), "not web-safe base64"),
    (call("StringNGrams", text([]), longs([0, 1]), preserve_short_sequences=False, **NGRAMS), "data_splits"),
    (call("UnicodeDecode", text([]), input_encoding="none"), "not a known text encoding"),
    (
        call(
            "UnicodeTranscode",
            text("\1"),
            input_encoding="UTF-8",
            output_encoding="UTF-8",
            errors="strict",
            replace_control_characters=True,
        ),
        "control character",
    ),
    (call("ParseSingleExample", text(DAMAGED_B), longs(0), dense_keys=("b",), **ONE_INTEGER), "not a serialized"),
    (
        call("ParseExample", text([""]), text(["m", "n"]), text("a"), longs(0), Nsparse=0, Ndense=1, **ONE_INTEGER),
        "a name for each",
    ),
]


def op_of(value):
    return getattr(value, "op", "")


@pytest.mark.parametrize(("made", "expected"), ANSWERS, ids=op_of)
def test_answers(made, expected):
    results = answer(made.op, *made.inputs, **made.attrs)
    np.testing.assert_equal([x.tolist() for x in (results if len(expected) > 1 else [results])], expected)


@pytest.mark.parametrize(("made", "reason"), REFUSALS, ids=op_of)
def test_refusals(made, reason):
    with pytest.raises(InvalidArgumentError, match=reason):
        run(made)


@pytest.mark.parametrize("op", ["StringUpper", "TensorScatterMin", "ParseExample"])
def test_a_native_kernel_agrees_or_declines(op):
    (made,) = [made for made, _ in ANSWERS + REFUSALS if made.op == op]
    assert is_served(made) == (op == "TensorScatterMin")
