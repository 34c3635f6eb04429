"""Changing, cutting, measuring and matching each string of a tensor."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError, UnimplementedError
from jitflow.ops.arguments import check_choice, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.static import Static, broadcast, same_shape, unify
from jitflow.ops.strings.elements import each, encoded, quoted

_EACH = "input: string -> output: string"
_MULTIBYTE_CHARACTER = re.compile(
    rb"(?:[\xc2-\xdf]|\xe0[\xa0-\xbf]|(?:[\xe1-\xef]|\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf])"
    rb"[\x80-\xbf]"
)


def _recased(strings: Array, encoding: str, of_bytes: Callable[[bytes], bytes], of_text: Callable[[str], str]) -> Array:
    check_choice(encoding, "encoding", "", "utf-8")
    if not encoding:
        return each(of_bytes, strings)
    # TensorFlow reads the text as a C string, which ends at a NUL.
    return each(lambda text: of_text(text.partition(b"\0")[0].decode(errors="replace")).encode(), strings)


@op("StringLower", _EACH, shape=same_shape)
def string_lower(strings: Array, *, encoding: str = "") -> Array:
    return _recased(strings, encoding, bytes.lower, str.lower)


@op("StringUpper", _EACH, shape=same_shape)
def string_upper(strings: Array, *, encoding: str = "") -> Array:
    return _recased(strings, encoding, bytes.upper, str.upper)


@op("StringStrip", _EACH, shape=same_shape)
def string_strip(strings: Array) -> Array:
    return each(bytes.strip, strings)


def _unit_starts(text: bytes, unit: str) -> range | list[int]:
    """Return the offset of each byte or character."""
    if unit == "BYTE" or text.isascii():
        return range(len(text))
    return [offset for offset, byte in enumerate(text) if byte & 0xC0 != 0x80]


@op("StringLength", "input: string -> output: int32", shape=same_shape)
def string_length(strings: Array, *, unit: str = "BYTE") -> Array:
    check_choice(unit, "unit", "BYTE", "UTF8_CHAR")
    return each(lambda text: len(_unit_starts(text, unit)), strings, dtype=np.int32)


def _substr_shape(strings: Static, starts: Static, lengths: Static) -> Shape:
    return broadcast(strings.shape, unify(starts.shape, lengths.shape))


@op("Substr", "input: string, pos: T, len: T -> output: string", "T: index", check=_substr_shape)
def substr(strings: Array, starts: Array, lengths: Array, *, unit: str = "BYTE") -> Array:
    """Return substrings. A negative length takes the rest of the bytes, but no characters, as in TensorFlow."""
    check_choice(unit, "unit", "BYTE", "UTF8_CHAR")

    def cut(text: bytes, start: int, length: int) -> bytes:
        offsets = _unit_starts(text, unit)
        count = len(offsets)
        if abs(start) > count:
            raise InvalidArgumentError(f"pos {start} is out of range for the string {quoted(text)}")
        first = start + count if start < 0 else start
        end = count if length < 0 and unit == "BYTE" else first + max(length, 0)
        return text[offsets[first] : offsets[end] if end < count else None] if first < count else b""

    return each(cut, *np.broadcast_arrays(strings, starts, lengths))


@lru_cache(64)
def _compiled(pattern: bytes) -> Any:
    """Compile a pattern with RE2, as TensorFlow does.

    Python's `re` has another syntax, and can take exponential time.
    """
    try:
        import re2
    except ModuleNotFoundError:
        message = "regular expressions need the package google-re2, which has no wheel for free-threaded Python"
        raise UnimplementedError(f"{message}. Install RE2's headers and `pip install google-re2`") from None

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise InvalidArgumentError(f"the pattern {quoted(pattern)} is not valid: {error}") from None


def _regex_shape(strings: Static, *patterns: Static) -> Shape:
    for pattern in patterns:
        with_rank(pattern, 0, "the pattern and the rewrite")
    return strings.shape


def _full_matches(strings: Array, pattern: bytes) -> Array:
    regex = _compiled(pattern)
    return each(lambda text: regex.fullmatch(text) is not None, strings, dtype=bool)


@op("RegexFullMatch", "input: string, pattern: string -> output: bool", check=_regex_shape)
def regex_full_match(strings: Array, pattern: Array) -> Array:
    return _full_matches(strings, pattern.item())


@op("StaticRegexFullMatch", "input: string -> output: bool", shape=same_shape)
def static_regex_full_match(strings: Array, *, pattern: str) -> Array:
    return _full_matches(strings, encoded(pattern))


def _rewrite_parts(rewrite: bytes) -> list[bytes | int | None]:
    """Return literal text, and between it the number of a group, or None for an escape that means nothing."""
    parts: list[bytes | int | None] = []
    for place, part in enumerate(re.split(rb"\\(.?)", rewrite, flags=re.DOTALL)):
        is_literal = place % 2 == 0 or part == b"\\"
        parts.append(part if is_literal else int(part) if part.isdigit() else None)
    return parts


def _replace(strings: Array, pattern: bytes, rewrite: bytes, everywhere: bool) -> Array:
    """Replace the matches of a pattern.

    As in RE2, a rewrite that names a missing group changes nothing, and one with a bad escape ends there.
    """
    regex, wanted = _compiled(pattern), _rewrite_parts(rewrite)
    if any(isinstance(part, int) and part > regex.groups for part in wanted) or (None in wanted and not everywhere):
        return strings
    parts = list(itertools.takewhile(lambda part: part is not None, wanted))

    def replace(text: bytes) -> bytes:
        pieces: list[bytes] = []
        copied = position = 0
        while position <= len(text) and (match := regex.search(text, position)):
            start, end = match.span()
            if pieces and start == end == copied:  # RE2 ignores an empty match at the end of the last one
                character = _MULTIBYTE_CHARACTER.match(text, end)
                position = character.end() if character else end + 1
                continue
            pieces.append(text[copied:start])
            pieces += [part if isinstance(part, bytes) else match[part] or b"" for part in parts]
            copied = position = end
            if not everywhere:
                break
        return b"".join(pieces) + text[copied:]

    return each(replace, strings)


@op("RegexReplace", "input: string, pattern: string, rewrite: string -> output: string", check=_regex_shape)
def regex_replace(strings: Array, pattern: Array, rewrite: Array, *, replace_global: bool = True) -> Array:
    return _replace(strings, pattern.item(), rewrite.item(), replace_global)


@op("StaticRegexReplace", _EACH, shape=same_shape)
def static_regex_replace(strings: Array, *, pattern: str, rewrite: str, replace_global: bool = True) -> Array:
    return _replace(strings, encoded(pattern), encoded(rewrite), replace_global)
