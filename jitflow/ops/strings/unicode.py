"""Encoded text to code points, and back."""

from __future__ import annotations

import codecs
import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from encodings.aliases import aliases
from functools import lru_cache

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import check_choice, total, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.sparse.layouts import check_splits, splits_of
from jitflow.ops.static import Static, element_count
from jitflow.ops.strings.elements import each, quoted, vector_of

_SPLITS = "Tsplits: index = int64"
_DECODED = "input: string -> row_splits: Tsplits, char_values: int32"
_LAST_CONTROL_CHARACTER = 0x1F
_MALFORMED = -1
_OUTPUT_ENCODINGS = ("UTF-8", "UTF-16-BE", "UTF-32-BE")


def _is_character(point: int) -> bool:
    return 0 <= point <= 0x10FFFF and not 0xD800 <= point <= 0xDFFF


@dataclass(frozen=True)
class _Policy:
    """What becomes of anything that is not a character."""

    errors: str
    replacement: int

    def __post_init__(self) -> None:
        check_choice(self.errors, "errors", "strict", "replace", "ignore")
        if not _is_character(self.replacement):
            raise InvalidArgumentError(f"replacement_char {self.replacement} is not a Unicode character")

    def substitutes(self, fault: str) -> list[int]:
        if self.errors == "strict":
            raise InvalidArgumentError(fault)
        return [self.replacement] if self.errors == "replace" else []


@lru_cache(64)
def _codec_name(encoding: str) -> str:
    """Return Python's name for an encoding. ICU, which TensorFlow uses, heeds only a name's letters and digits."""
    bare = re.sub(r"[\W_]", "", encoding).lower()
    for name in (
        encoding,
        *(codec for alias, codec in aliases.items() if bare in (alias.replace("_", ""), codec.replace("_", ""))),
    ):
        with contextlib.suppress(LookupError, ValueError):
            b"a".decode(name, "ignore")
            return codecs.lookup(name).name
    raise InvalidArgumentError(f"input_encoding {encoding!r} is not a known text encoding")


def _characters(text: bytes, encoding: str) -> Iterator[tuple[int, int]]:
    """Return each code point, or _MALFORMED, with the offset at which it starts."""
    name = encoding
    if name in ("utf-16", "utf-32") and not text.startswith((codecs.BOM_UTF32_BE, codecs.BOM_BE, codecs.BOM_LE)):
        name += "-be"  # Unicode's default, where Python would take the machine's order
    decoder, start, position = codecs.getincrementaldecoder(name)(), 0, 0
    while position < len(text):
        position += 1
        try:
            found = decoder.decode(text[position - 1 : position], final=position == len(text))
        except UnicodeDecodeError as error:
            yield _MALFORMED, start
            start = position = max(position - len(error.object) + error.end, start + 1)
            decoder.setstate((b"", decoder.getstate()[1]))
            continue
        yield from ((ord(character), start) for character in found)
        start = position if found else start


def _decoded(text: bytes, encoding: str, policy: _Policy, replace_controls: bool) -> list[tuple[int, int]]:
    least = _LAST_CONTROL_CHARACTER + 1 if replace_controls else 0
    found = []
    for point, offset in _characters(text, encoding):
        if point >= least:
            found.append((point, offset))
        elif point == _MALFORMED or policy.errors == "ignore":
            fault = f"{quoted(text)} is not valid {encoding} at byte {offset}"
            found += [(substitute, offset) for substitute in policy.substitutes(fault)]
        else:
            found.append((policy.replacement, offset))
    return found


def _transcoded_shape(strings: Static, *, input_encoding: str) -> Shape:
    _codec_name(input_encoding)
    return strings.shape


def _decoded_shapes(strings: Static, *, input_encoding: str) -> tuple[Shape, Shape]:
    _codec_name(input_encoding)
    return (total(element_count(strings.shape), 1),), (None,)


def _shapes_with_offsets(strings: Static, *, input_encoding: str) -> tuple[Shape, Shape, Shape]:
    return (*_decoded_shapes(strings, input_encoding=input_encoding), (None,))


@op("UnicodeDecodeWithOffsets", f"{_DECODED}, char_to_byte_starts: int64", _SPLITS, shape=_shapes_with_offsets)
def unicode_decode_with_offsets(
    strings: Array,
    *,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
) -> tuple[Array, Array, Array]:
    policy, encoding = _Policy(errors, replacement_char), _codec_name(input_encoding)
    rows = [_decoded(text, encoding, policy, replace_control_characters) for text in strings.flat]
    points, offsets = np.array(list(itertools.chain.from_iterable(rows)), np.int64).reshape(-1, 2).T
    return splits_of(map(len, rows)), points, offsets


@op("UnicodeDecode", _DECODED, _SPLITS, shape=_decoded_shapes)
def unicode_decode(
    strings: Array,
    *,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
) -> tuple[Array, Array]:
    policy, encoding = _Policy(errors, replacement_char), _codec_name(input_encoding)
    rows = [_points(text, encoding, policy, replace_control_characters) for text in strings.flat]
    return splits_of(map(len, rows)), vector_of(itertools.chain.from_iterable(rows), np.int32)


def _points(text: bytes, encoding: str, policy: _Policy, replace_controls: bool) -> list[int]:
    if encoding == "utf-8" and not replace_controls:
        with contextlib.suppress(UnicodeDecodeError):
            return list(map(ord, text.decode()))
    return [point for point, _ in _decoded(text, encoding, policy, replace_controls)]


def _encoded(points: Iterable[int], encoding: str) -> bytes:
    check_choice(encoding, "output_encoding", *_OUTPUT_ENCODINGS)
    return "".join(map(chr, points)).encode(encoding, "replace")


@op("UnicodeTranscode", "input: string -> output: string", shape=_transcoded_shape)
def unicode_transcode(
    strings: Array,
    *,
    input_encoding: str,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
) -> Array:
    policy, encoding = _Policy(errors, replacement_char), _codec_name(input_encoding)
    refuses_controls = replace_control_characters and errors == "strict"

    def transcoded(text: bytes) -> bytes:
        points = _points(text, encoding, policy, replace_control_characters and not refuses_controls)
        if refuses_controls and any(point <= _LAST_CONTROL_CHARACTER for point in points):
            raise InvalidArgumentError(f"{quoted(text)} has a control character")
        return _encoded(points, output_encoding)

    return each(transcoded, strings)


def _encoded_shape(points: Static, splits: Static) -> Shape:
    with_rank(points, 1, "input_values")
    (count,) = with_rank(splits, 1, "input_splits")
    return (count - 1 if count else None,)


@op("UnicodeEncode", "input_values: int32, input_splits: Tsplits -> output: string", _SPLITS, check=_encoded_shape)
def unicode_encode(
    points: Array, splits: Array, *, output_encoding: str, errors: str = "replace", replacement_char: int = 0xFFFD
) -> Array:
    check_splits(splits, len(points), "input_splits")
    check_choice(output_encoding, "output_encoding", *_OUTPUT_ENCODINGS)
    policy, bounds = _Policy(errors, replacement_char), itertools.pairwise(splits.tolist())

    def characters(row: list[int]) -> Iterator[int]:
        for point in row:
            yield from [point] if _is_character(point) else policy.substitutes(f"{point} is not a Unicode character")

    if all(map(_is_character, np.unique(points).tolist())):
        text = "".join(map(chr, points.tolist()))
        return vector_of(text[start:end].encode(output_encoding) for start, end in bounds)
    return vector_of(_encoded(characters(points[start:end].tolist()), output_encoding) for start, end in bounds)
