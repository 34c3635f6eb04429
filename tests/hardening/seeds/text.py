"""Strings, tables and Examples."""

import numpy as np

import jitflow as jf
from jitflow.ops.attrs import ShapeAttr
from tests.hardening.seeds.drawing import seeds
from tests.support.calls import text


def _separator(draw):
    return draw.choice("", " ", ",", "<>", "a long separator")


@seeds("Equal:string NotEqual:string")
def _(draw, op):
    shape = draw.shape()
    return [draw.words(draw.choice(shape, shape, [])) for _ in "ab"], {}


@seeds("StringToHashBucketFast")
def _(draw, op):
    return [draw.words(draw.shape())], {"num_buckets": draw.choice(1, 7, 2**62 + 1)}


@seeds("StringLower StringUpper")
def _(draw, op):
    return [draw.words(draw.shape())], {"encoding": draw.choice("", "utf-8")}


@seeds("StaticRegexReplace")
def _(draw, op):
    attrs = {"pattern": draw.choice("[[:punct:]]", r"[a-c\s]", "[<,Z]"), "rewrite": draw.choice("", " ")}
    return [draw.words(draw.shape())], attrs


@seeds("AsString")
def _(draw, op):
    return [draw.index(draw.below(2**31, draw.shape()) // 10 ** draw.int(0, 9) - 50)], {}


@seeds("StringSplit StringSplitV2")
def _(draw, op):
    attrs = {"skip_empty": draw.flag()} if op == "StringSplit" else {}
    return [draw.words(draw.shape(1, 1)), text(_separator(draw))], attrs


@seeds("StringJoin")
def _(draw, op):
    shape = draw.shape()
    return [draw.words(draw.choice(shape, shape, [])) for _ in range(draw.int(1, 3))], {"separator": _separator(draw)}


@seeds("ReduceJoin")
def _(draw, op):
    x = draw.words(draw.shape(1, 3))
    return [x, draw.choice(draw.axis(x), [draw.axis(x)])], {"separator": _separator(draw), "keep_dims": draw.flag()}


@seeds("StringNGrams")
def _(draw, op):
    count = draw.int(0, 9)
    attrs = {name: _separator(draw) for name in ("separator", "left_pad", "right_pad")}
    attrs |= {"ngram_widths": draw.choice((1,), (2, 3), (5,)), "pad_width": draw.int(-1, 2)}
    return [draw.words([count]), draw.index(draw.splits(count))], attrs | {"preserve_short_sequences": draw.flag()}


@seeds("LookupTableFind LookupTableFindV2 LookupTableSize LookupTableSizeV2")
def _(draw, op):
    keys = np.unique(draw.data([draw.int(0, 12)], ("string", "int32", "int64")))
    values = draw.data(keys.shape, ("string", "int64", "float32"))
    is_mutable = keys.dtype != object and values.dtype != object and draw.choice(False, True)
    table = draw.table(keys, values, "V2" * op.endswith("V2"), "MutableHashTable" if is_mutable else "HashTable")
    return [table] if "Size" in op else [table, draw.data(types=keys), draw.data([], values)], {}


@seeds("LookupTableInsert LookupTableInsertV2")
def _(draw, op):
    keys, new = (draw.data([draw.int(least, 8)], ("int64",)) for least in (8, 0))
    values = draw.data(keys.shape, ("int64", "float32"))
    table = draw.table(keys, values, "V2" * op.endswith("V2"), "MutableHashTable")
    return [table, new, draw.data(new.shape, values)], {}


def _example(draw):
    features = {
        "ids": [3, -4, 1 << 40][: draw.int(1, 3)],
        "tags": draw.words([draw.int(1, 3)]).tolist(),
        "size": [1.5, 2.5],
        "name": "n",
        "other": 1,
    }
    return jf.encode_example({name: value for name, value in features.items() if draw.int(0, 3)})


@seeds("ParseExample ParseExampleV2")
def _(draw, op):
    examples, none = np.array([_example(draw) for _ in range(draw.int(1, 4))], object), text([])
    sparse_keys, dense_keys = ["ids", "tags"], ["size", "name"]
    defaults = [np.zeros(draw.choice(2, 2, 2, 0), np.float32), text("nobody")]
    attrs = {"sparse_types": (jf.int64, jf.string), "Tdense": (jf.float32, jf.string)}
    attrs["dense_shapes"] = ShapeAttr((2,)), ShapeAttr(())
    if op == "ParseExample":
        return [examples, none, *map(text, sparse_keys + dense_keys), *defaults], attrs | {"Nsparse": 2, "Ndense": 2}
    inputs = [draw.choice(examples, examples[0, ...]), none, text(sparse_keys), text(dense_keys), none, *defaults]
    return inputs, attrs | {"num_sparse": 2, "ragged_value_types": (), "ragged_split_types": ()}
