"""Numbers and bytes to text, and back."""

from __future__ import annotations

import binascii
import contextlib
import decimal
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from jitflow.dtypes import Array, DType, float32
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import check_choice, exact, scalar, shaped, valid_shape, valued
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.static import Static, same_shape
from jitflow.ops.strings.elements import each, encoded, quoted, vector_of

MOST_DIGITS = 1 << 16
_FLOAT32_HALFWAY = 1 << 28  # the first bit of a float64 that a float32 lacks
_RAW_TYPES = "out_type: number|bool"
_TO_WEB_SAFE, _FROM_WEB_SAFE = bytes.maketrans(b"+/", b"-_"), bytes.maketrans(b"-_", b"+/")
_BASE64 = re.compile(rb"(?:[\w-]{4})*+(?:[\w-]{3}=?|[\w-]{2}(?:==)?)?")
_NAN_WITH_PAYLOAD = re.compile(rb"\s*[+-]?nan\(\w*\)\s*", re.IGNORECASE)


@op("AsString", "input: T -> output: string", "T: number|bool|string", shape=same_shape)
def as_string(
    x: Array,
    *,
    T: DType,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
) -> Array:
    check_choice(fill, "fill", "", " ", "+", "-", "0", "#")
    is_fractional = T.kind in "fc"
    if max(width, precision) > MOST_DIGITS:
        raise InvalidArgumentError(f"width and precision must be at most {MOST_DIGITS}")
    if T.kind == "S":
        return each(lambda text: text.rjust(width), x)
    if (scientific and shortest) or (not is_fractional and (scientific or shortest or precision >= 0)):
        raise InvalidArgumentError(
            "precision, scientific and shortest are for floats, and the last two exclude each other"
        )
    if T.kind == "b":
        return each((b"false", b"true").__getitem__, x)
    style = "d" if not is_fractional else "g" if shortest else "e" if scientific else "f"
    flag = "" if T.kind == "u" and fill in ("+", " ") else fill  # C gives an unsigned number no sign
    sizes = f"{width if width > 0 else ''}{f'.{precision}' if precision >= 0 else ''}{style}"
    layout, unpadded = encoded(f"%{flag}{sizes}"), encoded(f"%{flag.strip('0')}{sizes}")
    if not is_fractional:
        return each(layout.__mod__, x)

    def text(number: float) -> bytes:
        if math.isnan(number):  # Python leaves out its sign
            return (unpadded % math.copysign(math.inf, number)).replace(b"inf", b"nan")
        return (unpadded if math.isinf(number) else layout) % number

    if T.is_complex:
        return each(lambda z: b"(%s,%s)" % (text(z.real), text(z.imag)), x)
    return each(text, x.astype(np.float64))


def _float_of(text: bytes) -> float:
    if text.rstrip().endswith(b")") and _NAN_WITH_PAYLOAD.fullmatch(text):
        return math.nan
    if text.lstrip(b" +-")[:2].lower() != b"0x":
        return float(text)
    try:
        return float.fromhex(text.decode())
    except OverflowError:
        return -math.inf if text.lstrip().startswith(b"-") else math.inf


def _number_reader(dtype: DType) -> Callable[[bytes], Any]:
    low, high = (np.iinfo(dtype.dtype).min, np.iinfo(dtype.dtype).max) if dtype.is_integer else (0, 0)

    def read(text: bytes) -> Any:
        try:
            number = int(text) if dtype.is_integer else _float_of(text)
        except ValueError:
            number = None
        is_foreign = b"_" in text or (dtype.kind == "u" and b"-" in text)  # only Python reads these
        if number is None or is_foreign or (dtype.is_integer and not low <= number <= high):
            raise InvalidArgumentError(f"{quoted(text)} is not a valid {dtype}")
        return number

    return read


@op(
    "StringToNumber",
    "string_tensor: string -> output: out_type",
    "out_type: float32|float64|index|uint32|uint64 = float32",
    shape=same_shape,
)
def string_to_number(strings: Array, *, out_type: DType) -> Array:
    if out_type is not float32:
        return each(_number_reader(out_type), strings, dtype=out_type.dtype)
    numbers = each(_number_reader(out_type), strings.ravel(), dtype=np.float64)
    # Where a float64 lies just between two float32s, the digits that it lost decide.
    for place in np.flatnonzero(numbers.view(np.uint64) % (2 * _FLOAT32_HALFWAY) == _FLOAT32_HALFWAY):
        with contextlib.suppress(decimal.InvalidOperation):
            side = decimal.Decimal(strings.flat[place].decode()).compare(decimal.Decimal.from_float(numbers[place]))
            numbers[place] += int(side) * abs(np.spacing(numbers[place]))
    return numbers.astype(np.float32).reshape(strings.shape)


def from_text(strings: Array, dtype: DType) -> Array:
    """Return the fields of a text file as a column of the given type."""
    return strings if dtype.kind == "S" else string_to_number(strings, out_type=dtype)


@op("EncodeBase64", "input: string -> output: string", shape=same_shape)
def encode_base64(strings: Array, *, pad: bool = False) -> Array:
    return each(lambda raw: binascii.b2a_base64(raw).translate(_TO_WEB_SAFE, b"\n" if pad else b"\n="), strings)


def _from_base64(text: bytes) -> bytes:
    if not _BASE64.fullmatch(text):
        raise InvalidArgumentError(f"{quoted(text)} is not web-safe base64, which has - and _ for + and /")
    return binascii.a2b_base64(text.translate(_FROM_WEB_SAFE) + b"==")


@op("DecodeBase64", "input: string -> output: string", shape=same_shape)
def decode_base64(strings: Array) -> Array:
    return each(_from_base64, strings)


def _raw_shape(strings: Static) -> Shape:
    return None if strings.shape is None else (*strings.shape, None)


def _item_count(length: int, dtype: DType) -> int:
    if length % dtype.itemsize:
        raise InvalidArgumentError(f"{length} bytes are not a whole number of {dtype} elements")
    return length // dtype.itemsize


def _unpacked(strings: Array, shape: tuple[int, ...], dtype: DType, little_endian: bool) -> Array:
    stored = np.frombuffer(b"".join(strings.flat), np.uint8 if dtype.kind == "b" else dtype.dtype).reshape(shape)
    return stored if little_endian else stored.byteswap()


@op("DecodeRaw", "bytes: string -> output: out_type", _RAW_TYPES, shape=_raw_shape)
def decode_raw(strings: Array, *, out_type: DType, little_endian: bool = True) -> Array:
    lengths = sorted(set(map(len, strings.flat))) or [0]
    if len(lengths) > 1:
        raise InvalidArgumentError(f"the strings must have one length, but have {lengths[0]} to {lengths[-1]} bytes")
    return _unpacked(strings, (*strings.shape, _item_count(lengths[0], out_type)), out_type, little_endian)


def _padded_raw_shape(strings: Static, fixed_length: Static, *, out_type: DType) -> Shape:
    length = scalar(fixed_length, "fixed_length")
    if length is not None and length < 1:
        raise InvalidArgumentError(f"fixed_length must be positive, but is {length}")
    return None if strings.shape is None else valid_shape((*strings.shape, length and _item_count(length, out_type)))


@op(
    "DecodePaddedRaw",
    "input_bytes: string, fixed_length: int32 -> output: out_type",
    _RAW_TYPES,
    shape=_padded_raw_shape,
)
def decode_padded_raw(strings: Array, fixed_length: Array, *, out_type: DType, little_endian: bool = True) -> Array:
    shape = exact(_padded_raw_shape(shaped(strings), valued(fixed_length), out_type=out_type))
    length = int(fixed_length)
    return _unpacked(each(lambda raw: raw[:length].ljust(length, b"\0"), strings), shape, out_type, little_endian)


def _csv_splitter(delimiter: bytes, has_quotes: bool, most_fields: float) -> Callable[[bytes], list[bytes]]:
    """Return the function that splits a CSV record.

    Python's `csv` accepts stray quotes, which TensorFlow refuses. Line breaks before a field are skipped.
    """
    if len(delimiter) != 1:
        raise InvalidArgumentError(f"field_delim must be one character, not {quoted(delimiter)}")
    bare = rb'([^%s"\r\n]*+)|"((?:[^"]|"")*+)"' if has_quotes else rb"([^%s\r\n]*+)()"
    field = re.compile(rb"[\r\n]*+(?:%s)(?:(%s)|\Z)" % (bare % re.escape(delimiter), re.escape(delimiter)))

    def split(record: bytes) -> list[bytes]:
        fields: list[bytes] = []
        position, end = 0, len(record.rstrip(b"\r\n"))
        while position < end and len(fields) < most_fields:
            match = field.match(record, position)
            if not match:
                raise InvalidArgumentError(f"the record {quoted(record)} has a stray quote or line break")
            fields.append(match[2].replace(b'""', b'"') if match[1] is None else match[1])
            position = match.end()
        return [*fields, b""] if record.endswith(delimiter) else fields

    return split


def _csv_shapes(records: Static, defaults: list[Static]) -> list[Shape]:
    if any(default.shape not in (None, (), (0,), (1,), (None,)) for default in defaults):
        raise InvalidArgumentError("each record default must be a scalar, or a vector of at most one element")
    return [records.shape] * len(defaults)


@op(
    "DecodeCSV",
    "records: string, record_defaults: *OUT_TYPE -> output: *OUT_TYPE",
    "OUT_TYPE: float32|float64|index|string",
    check=_csv_shapes,
)
def decode_csv(
    records: Array,
    defaults: list[Array],
    *,
    OUT_TYPE: tuple[DType, ...],
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: tuple[int, ...] = (),
) -> list[Array]:
    wanted = list(select_cols or range(len(defaults)))
    if len(wanted) != len(defaults) or wanted != sorted(set(wanted)) or min(wanted, default=0) < 0:
        raise InvalidArgumentError(f"select_cols must be {len(defaults)} increasing column numbers, but is {wanted}")
    split = _csv_splitter(encoded(field_delim), use_quote_delim, wanted[-1] + 1 if select_cols else math.inf)
    rows = list(map(split, records.flat))
    for number, row in enumerate(rows):
        if len(row) <= wanted[-1] if select_cols else len(row) != len(defaults):
            raise InvalidArgumentError(f"record {number} has {len(row)} fields, but columns {wanted} are expected")
    columns, blanks = [], (b"", encoded(na_value))
    for place, default, dtype in zip(wanted, defaults, OUT_TYPE, strict=True):
        fields = vector_of(row[place] for row in rows)
        missing = each(blanks.__contains__, fields, dtype=bool)
        if missing.any() and not default.size:
            raise InvalidArgumentError(f"field {place} is required, but is missing in record {missing.argmax()}")
        column = np.empty(len(rows), dtype.dtype)
        column[missing], column[~missing] = default, from_text(fields[~missing], dtype)
        columns.append(column.reshape(records.shape))
    return columns
