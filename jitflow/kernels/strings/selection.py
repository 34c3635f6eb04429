"""Kernel selection for a node that works on strings."""

from __future__ import annotations

import re

import numpy as np

from jitflow import dtypes
from jitflow.errors import InvalidArgumentError
from jitflow.graph.node import Node
from jitflow.kernels.choice import Choice, register_kernel
from jitflow.kernels.params import Fields, fields
from jitflow.kernels.strings import elementwise, moving, tokens
from jitflow.native.language import WORD
from jitflow.native.unit import Unit
from jitflow.ops.strings.editing import static_regex_full_match
from jitflow.ops.strings.elements import encoded, vector_of
from jitflow.ops.strings.tokens import MOST_NGRAM_WIDTH

# Brackets that are not negated, around named classes, escapes that stay within ASCII, and plain characters.
_ASCII_CLASS = r"\[(?!\^)(?:\[:[a-z]+:\]|\\[\W_dswtnr]|(?!\[:)[^\\\]])++\]"


def _text(attr: str) -> Fields:
    text = encoded(attr)
    return fields(
        tokens.Text, length=len(text), bytes=np.frombuffer(text + bytes(-len(text) % WORD), np.int64).tolist()
    )


def moving_strings(choice: Choice) -> Choice:
    """Wrap a kernel that only moves elements, so that it moves strings."""
    return choice.wrapped_in(Unit(moving.with_strings))


@register_kernel("Equal:string NotEqual:string")
def _compare(node: Node) -> Choice:
    return Choice(Unit(elementwise.compare), fields(elementwise.CompareParams, differ=node.op == "NotEqual"))


@register_kernel("StringToHashBucketFast")
def _hash(node: Node) -> Choice | None:
    count = node.attrs["num_buckets"]
    return Choice(Unit(elementwise.hash_buckets), fields(elementwise.HashParams, buckets=count)) if count > 0 else None


@register_kernel("StringLower StringUpper")
def _change_case(node: Node) -> Choice | None:
    encoding, first = node.attrs["encoding"], ord("A" if node.op == "StringLower" else "a")
    params = fields(elementwise.CaseParams, first=first, is_utf8=bool(encoding))
    return Choice(Unit(elementwise.change_case), params) if encoding in ("", "utf-8") else None


@register_kernel("StaticRegexReplace")
def _replace(node: Node) -> Choice | None:
    """Select the kernel for a class of ASCII characters with a rewrite of at most one byte, as in text layers."""
    pattern, rewrite = node.attrs["pattern"], encoded(node.attrs["rewrite"])
    if not node.attrs["replace_global"] or len(rewrite) > 1 or rewrite == b"\\":
        return None
    if not pattern.isascii() or not re.fullmatch(_ASCII_CLASS, pattern):
        return None
    marks = np.zeros(256, np.uint8)
    try:
        marks[:128] = static_regex_full_match(vector_of(bytes([byte]) for byte in range(128)), pattern=pattern)
    except InvalidArgumentError:
        return None
    words = marks.view(np.int64).tolist()
    params = fields(elementwise.ReplaceParams, marks=words, width=len(rewrite), rewrite=sum(rewrite))
    return Choice(Unit(elementwise.replace_bytes), params)


@register_kernel("AsString")
def _as_string(node: Node) -> Choice | None:
    assert node._definition
    is_plain = all(node.attrs[name] == default for name, default in node._definition.defaults.items())
    return (
        Choice(Unit(elementwise.integers_as_text))
        if is_plain and node.attrs["T"] in (dtypes.int32, dtypes.int64)
        else None
    )


@register_kernel("StringSplit")
def _split_at_bytes(node: Node) -> Choice:
    params = fields(tokens.SplitParams, manner=tokens.AT_ANY_BYTE, keeps_empty=not node.attrs["skip_empty"])
    return Choice(Unit(tokens.split), params)


@register_kernel("StringSplitV2")
def _split_at_separator(node: Node) -> Choice | None:
    params = fields(tokens.SplitParams, manner=tokens.AT_SEPARATOR, keeps_empty=True)
    return Choice(Unit(tokens.split), params) if node.attrs["maxsplit"] < 0 else None


@register_kernel("StringJoin")
def _join(node: Node) -> Choice | None:
    params = fields(tokens.JoinParams, keeps_dims=False, separator=_text(node.attrs["separator"]))
    return Choice(Unit(tokens.join), params) if node.inputs else None


@register_kernel("ReduceJoin")
def _reduce_join(node: Node) -> Choice:
    params = fields(tokens.JoinParams, keeps_dims=node.attrs["keep_dims"], separator=_text(node.attrs["separator"]))
    return Choice(Unit(tokens.reduce_join), params)


@register_kernel("StringNGrams")
def _ngrams(node: Node) -> Choice | None:
    widths, pad_width = node.attrs["ngram_widths"], node.attrs["pad_width"]
    if min(widths, default=0) < 1 or max(*widths, pad_width) > MOST_NGRAM_WIDTH:
        return None
    texts = [_text(node.attrs[name]) for name in ("separator", "left_pad", "right_pad")]
    options = {"pad_width": pad_width, "keeps_short": node.attrs["preserve_short_sequences"]}
    params = fields(tokens.NGrams, **options, width_count=len(widths), widths=[*widths, *texts])
    return Choice(Unit(tokens.ngrams), params)
