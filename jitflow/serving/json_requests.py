"""Reads the JSON bodies of TensorFlow Serving's REST API."""

from __future__ import annotations

import array
import base64
import binascii
from typing import Any

import jiter
import numpy as np

from jitflow import dtypes, protos
from jitflow.convert import to_array
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.serving.examples import with_context
from jitflow.serving.signatures import ServedSignature

_MOST_DIMENSIONS = 32
_NUMBERS, _STRINGS = frozenset([int, float]), frozenset([str, dict])
_JSON_NAMES = {str: "a string", dict: "an object", bool: "true or false", int: "a number", float: "a number"}
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def parse(body: bytes) -> dict[str, Any]:
    """Parse a request, with NaN and the infinities. The parser refuses nesting deeper than about 200."""
    try:
        request = jiter.from_json(body.removeprefix(b"\xef\xbb\xbf"), cache_mode="none")
    except ValueError as error:
        raise InvalidArgumentError(f"the body is not valid JSON: {error}") from None
    if type(request) is not dict or type(request.get("signature_name", "")) is not str:
        raise InvalidArgumentError("the body must be a JSON object, and its signature_name a string")
    return request


def predict_inputs(request: dict[str, Any], signature: ServedSignature) -> dict[str, Any]:
    """Return the arrays of a request in row form ("instances") or in column form ("inputs")."""
    if ("instances" in request) == ("inputs" in request):
        raise InvalidArgumentError("the body must have either 'instances' or 'inputs'")
    if "inputs" in request:
        given = request["inputs"]
        columns = given if _is_named(given) else {_only_input(signature): given}
    else:
        columns = _columns(request["instances"], signature)
    if columns.keys() != signature.inputs.keys():
        signature.check_keys(columns)
    return {key: _tensor(key, value, (spec := signature.inputs[key]) and spec.dtype) for key, value in columns.items()}


def examples(request: dict[str, Any], most_bytes: int) -> list[bytes]:
    """Return the serialised examples of a request to classify or regress."""
    if type(listed := request.get("examples")) is not list:
        raise InvalidArgumentError("the body must have a list of 'examples'")
    return with_context(_example(request.get("context", {})), list(map(_example, listed)), most_bytes)


def _columns(rows: Any, signature: ServedSignature) -> dict[str, Any]:
    if type(rows) is not list or not rows:
        raise InvalidArgumentError("'instances' must be a list with at least one item")
    if not _is_named(rows[0]):
        return {_only_input(signature): rows}
    keys = rows[0].keys()
    for number, row in enumerate(rows):
        if type(row) is not dict or row.keys() != keys:
            raise InvalidArgumentError(f"instance {number} does not name the same inputs as the first")
    return {key: [row[key] for row in rows] for key in keys}


def _is_named(value: Any) -> bool:
    return type(value) is dict and not _is_binary(value)


def _is_binary(value: dict[str, Any]) -> bool:
    return len(value) == 1 and type(value.get("b64")) is str


def _only_input(signature: ServedSignature) -> str:
    keys = signature.required or signature.inputs
    if len(keys) != 1:
        raise InvalidArgumentError(f"name each input in a JSON object; the inputs are {', '.join(signature.inputs)}")
    return next(iter(keys))


def _tensor(key: str, value: Any, dtype: DType | None) -> Any:
    """Return a value as an array. A function declares no dtype, and takes a scalar as Python's own."""
    if dtype is None and type(value) is not list:
        return _bytes(value) if type(value) is dict else value
    try:
        return _array(value, dtype)
    except (ValueError, OverflowError) as error:
        raise InvalidArgumentError(f"input {key!r}: {error}") from None


def _array(value: Any, dtype: DType | None) -> Array:
    items = np.array(value, object)  # NumPy would otherwise read numbers out of strings, and round large integers
    if items.ndim > _MOST_DIMENSIONS:
        raise InvalidArgumentError(f"it has more than {_MOST_DIMENSIONS} dimensions")
    flat = items.ravel().tolist()
    kinds = set(map(type, flat))
    dtype = dtype or _natural_dtype(kinds)
    if wrong := kinds - (_STRINGS if dtype is dtypes.string else {bool} if dtype is dtypes.bool_ else _NUMBERS):
        if list in wrong:
            raise InvalidArgumentError("its lists are not all of one length and depth")
        raise InvalidArgumentError(f"it must hold {dtype}, but holds {_JSON_NAMES.get(wrong.pop(), 'null')}")
    if dtype is dtypes.string:
        return np.fromiter(map(_bytes, flat), object, len(flat)).reshape(items.shape)
    if dtype.is_integer:
        return to_array(items, dtype) if float in kinds else np.array(flat, dtype.dtype).reshape(items.shape)
    if dtype is dtypes.float32:  # C's own rounding is the quickest, and overflows to infinity with no warning
        return np.ndarray(items.shape, np.float32, array.array("f", flat))
    with np.errstate(over="ignore"):
        return np.array(flat, np.float64).astype(dtype.dtype).reshape(items.shape)


def _natural_dtype(kinds: set[type]) -> DType:
    if kinds & _STRINGS:
        return dtypes.string
    return dtypes.bool_ if kinds == {bool} else dtypes.int64 if kinds == {int} else dtypes.float64


def _bytes(value: str | dict[str, Any]) -> bytes:
    if isinstance(value, str):
        return value.encode()
    if not _is_binary(value):
        raise InvalidArgumentError('a binary value must be an object like {"b64": "aGk="}')
    text = b"".join(value["b64"].encode().split()).translate(_URL_SAFE).rstrip(b"=")
    try:
        return base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
    except binascii.Error:
        raise InvalidArgumentError("a b64 value is not valid Base64") from None


def _example(features: Any) -> bytes:
    if type(features) is not dict:
        raise InvalidArgumentError("each example, and the context, must be an object from feature names to values")
    example = protos.Example()
    for name, value in features.items():
        values, feature = value if type(value) is list else [value], example.features.feature[name]
        kinds = set(map(type, values))
        if not kinds:
            continue
        if kinds <= _STRINGS:
            feature.bytes_list.value.extend(map(_bytes, values))
        elif kinds <= {int, bool}:
            feature.int64_list.value.extend(_tensor(name, list(map(int, values)), dtypes.int64).tolist())
        else:
            feature.float_list.value.extend(_tensor(name, values, dtypes.float32).ravel().tolist())
    return example.SerializeToString()
