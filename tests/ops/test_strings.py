"""The NumPy kernels of the string ops."""

import numpy as np
import pytest

import jitflow as jf
from jitflow.errors import InvalidArgumentError
from tests.support.calls import answer, listed, longs, text


@pytest.mark.parametrize(
    ("op", "attrs", "buckets"),
    [
        ("StringToHashBucket", {}, [598820, 789371, 609107, 883779, 557972, 862193, 7167]),
        ("StringToHashBucketFast", {}, [377723, 291400, 184354, 801583, 592703, 326595, 401180]),
        ("StringToHashBucketStrong", {"key": (3, 2**62)}, [719301, 462511, 449118, 826488, 594795, 218796, 368913]),
    ],
)
def test_buckets_are_those_of_tensorflow(op, attrs, buckets):
    strings = text(["", "a", "Hello", "eight by", "a little over sixteen", "x" * 40, "0123456789" * 20])
    assert listed(op, strings, num_buckets=1000003, **attrs) == buckets


def test_splitting():
    strings = text(["a,b;;c", "", " d  e"])
    assert listed("StringSplit", strings, text(",;")) == [
        [[0, 0], [0, 1], [0, 2], [2, 0]],
        [b"a", b"b", b"c", b" d  e"],
        [3, 3],
    ]
    assert listed("StringSplit", text(["ab"]), text(""))[1] == [b"a", b"b"]
    assert listed("StringSplitV2", strings, text(";"))[1] == [b"a,b", b"", b"c", b"", b" d  e"]
    assert listed("StringSplitV2", strings[2:], text(""), maxsplit=1)[1] == [b"d", b"e"]


def test_joining():
    grid = text([["a", "b"], ["c", "d"]])
    assert listed("StringJoin", grid[0], text("!"), separator=" ") == [b"a !", b"b !"]
    assert listed("ReduceJoin", grid, [0, 1]) == b"acbd"
    assert listed("ReduceJoin", grid, -1, keep_dims=True, separator="-") == [[b"a-b"], [b"c-d"]]
    assert listed("UnsortedSegmentJoin", grid, [2, 2], 3) == [[b"", b""], [b"", b""], [b"ac", b"bd"]]


def test_ngrams():
    attrs = {"separator": " ", "left_pad": "<", "right_pad": ">", "preserve_short_sequences": True}
    inputs = text(["a", "b", "c"]), longs([0, 2, 3])
    assert listed("StringNGrams", *inputs, ngram_widths=(2,), pad_width=0, **attrs) == [[b"a b", b"c"], [0, 1, 2]]
    assert listed("StringNGrams", *inputs, ngram_widths=(2,), pad_width=-1, **attrs)[0][:3] == [b"< a", b"a b", b"b >"]


def test_characters_and_bytes():
    word = text("Größe")
    assert listed("StringUpper", word) == "GRößE".encode()
    assert listed("StringUpper", word, encoding="utf-8") == "GRÖSSE".encode()
    assert [listed("StringLength", word, unit=unit) for unit in ("BYTE", "UTF8_CHAR")] == [7, 5]
    assert listed("Substr", word, -3, 2, unit="UTF8_CHAR") == "öß".encode()


@pytest.mark.parametrize(
    ("pattern", "rewrite", "result"),
    [("[[:punct:]]", "", "abb é"), ("b*", "-", "-a-,- -é-"), (r"(\pL)b", r"<\1\\>", r"<a\>b, é"), ("^.", "", "bb, é")],
)
def test_replacing_follows_re2(pattern, rewrite, result):
    assert listed("StaticRegexReplace", text("abb, é"), pattern=pattern, rewrite=rewrite) == result.encode()


def test_matching_takes_linear_time():
    assert listed("RegexFullMatch", text(["a" * 5000, "ab"]), text("(a*)*b")) == [False, True]


def test_numbers_and_text():
    assert listed("AsString", [1.5, -2.0], precision=1, width=5, fill="0") == [b"001.5", b"-02.0"]
    assert listed("StringToNumber", text([" -2 ", "0x1F", "1e3"])) == [-2, 31, 1000]
    assert listed("DecodeRaw", text(b"\1\2\3\4"), out_type=jf.int16, little_endian=False) == [0x102, 0x304]
    assert listed("DecodeBase64", answer("EncodeBase64", text(b"\xfb\xff"))) == b"\xfb\xff"
    assert listed("StringFormat", np.arange(9), template="<%s>", summarize=2) == b"<[0 1 ... 7 8]>"


def test_csv():
    records = text(['1,"a,""b"""', "NA,"])
    assert listed("DecodeCSV", records, [7], text(["none"]), na_value="NA") == [[1, 7], [b'a,"b"', b"none"]]


def test_unicode():
    damaged = text([b"a\xff\xc3\xa9\xe2\x82", b""])
    assert listed("UnicodeDecodeWithOffsets", damaged, input_encoding="UTF-8", replacement_char=63) == [
        [0, 4, 4],
        [97, 63, 233, 63],
        [0, 1, 2, 4],
    ]
    assert listed(
        "UnicodeTranscode", damaged, input_encoding="UTF-8", output_encoding="UTF-16-BE", errors="ignore"
    ) == [b"\0a\0\xe9", b""]
    assert listed("UnicodeEncode", [97, 0xD800], longs([0, 2]), output_encoding="UTF-8") == ["a\ufffd".encode()]


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "cause"),
    [
        ("StringToNumber", [text("3000000000")], {"out_type": jf.int32}, "not a valid int32"),
        ("StringToNumber", [text("1_0")], {}, "not a valid float32"),
        ("Substr", [text("abc"), 4, 1], {}, "out of range"),
        ("StaticRegexFullMatch", [text("a")], {"pattern": "("}, "not valid"),
        ("DecodeBase64", [text("a+b/")], {}, "web-safe"),
        ("DecodeRaw", [text(["a", "bc"])], {"out_type": jf.uint8}, "one length"),
        ("DecodeCSV", [text('a"b'), text([])], {}, "stray quote"),
        ("DecodeCSV", [text(","), text([]), text([])], {}, "required"),
        ("UnicodeDecode", [text(b"\xff")], {"input_encoding": "UTF-8", "errors": "strict"}, "at byte 0"),
        ("UnicodeDecode", [text("a")], {"input_encoding": "zlib"}, "not a known text encoding"),
        ("UnicodeEncode", [[97], longs([0, 2])], {"output_encoding": "UTF-8"}, "input_splits"),
    ],
)
def test_refusals(op, inputs, attrs, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        answer(op, *inputs, **attrs)
