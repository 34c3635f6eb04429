"""Writes the JSON bodies of TensorFlow Serving's REST API."""

from __future__ import annotations

import base64
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import orjson
from google.protobuf.json_format import MessageToDict

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError, UnimplementedError
from jitflow.serving.messages import signature_defs
from jitflow.serving.servable import Servable
from jitflow.serving.signatures import Outputs
from jitflow.serving.versions import Version

_NOT_FINITE = {"nan": b"NaN", "inf": b"Infinity", "-inf": b"-Infinity"}


def columns(outputs: Outputs) -> bytes:
    return _with_arrays("outputs", outputs, lambda named: named.popitem()[1] if len(named) == 1 else named)


def rows(outputs: Outputs) -> bytes:
    sizes = {array.shape[:1] for array in outputs.values()}
    if len(sizes) != 1 or () in sizes:
        raise InvalidArgumentError("the outputs do not all have one number of rows; post 'inputs', not 'instances'")
    return _with_arrays("predictions", outputs, _by_row)


def classifications(labels: Array, scores: Array) -> bytes:
    def pairs(named: dict[str, Any]) -> list[Any]:
        return [list(zip(*row, strict=True)) for row in zip(*named.values(), strict=True)]

    return _with_arrays("results", {"classes": labels, "scores": scores}, pairs)


def regressions(values: Array) -> bytes:
    return _with_arrays("results", {"outputs": values}, lambda named: named["outputs"])


def statuses(versions: Iterable[tuple[int, Version]]) -> bytes:
    listed = [
        {
            "version": str(number),
            "state": version.state,
            "status": {"error_code": version.status.code.name, "error_message": version.status.message},
        }
        for number, version in versions
    ]
    return _dumps({"model_version_status": listed})


def metadata(servable: Servable) -> bytes:
    spec = {"name": servable.name, "signature_name": "", "version": str(servable.version)}
    described = MessageToDict(
        signature_defs(servable), always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    return _dumps({"model_spec": spec, "metadata": {"signature_def": described}})


def error(message: str) -> bytes:
    return _dumps({"error": message})


def _dumps(document: Any) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def _by_row(named: dict[str, Any]) -> Any:
    if len(named) == 1:
        return named.popitem()[1]
    return [dict(zip(named, row, strict=True)) for row in zip(*named.values(), strict=True)]


def _with_arrays(field: str, arrays: Outputs, arrange: Callable[[dict[str, Any]], Any]) -> bytes:
    text = _dumps({field: arrange({key: _value(key, array, False) for key, array in arrays.items()})})
    if b"null" in text:  # which is what orjson makes of NaN and the infinities
        return _dumps({field: arrange({key: _value(key, array, True) for key, array in arrays.items()})})
    return text


def _value(key: str, array: Array, with_tokens: bool) -> Any:
    """Return an array in a form that orjson writes as TensorFlow Serving would."""
    kind = array.dtype.kind
    if kind == "O":
        texts = (_string(each, key.endswith("_bytes")) for each in array.ravel())
        return np.fromiter(texts, object, array.size).reshape(array.shape).tolist()
    if kind == "c":
        raise UnimplementedError(f"output {key!r} is complex, which JSON cannot hold; use gRPC")
    if kind not in "biu":
        array = array if array.itemsize >= 4 else array.astype(np.float32)
        if with_tokens and not np.isfinite(array).all():
            tokens = (x if math.isfinite(x) else orjson.Fragment(_NOT_FINITE[str(x)]) for x in array.ravel())
            return np.fromiter(tokens, object, array.size).reshape(array.shape).tolist()
    return np.ascontiguousarray(array) if array.ndim else array[()]


def _string(value: bytes, is_binary: bool) -> Any:
    """Return text, or Base64 for an output that is named as binary or is not UTF-8."""
    if not is_binary and (text := value.decode(errors="replace")).encode() == value:
        return text
    return {"b64": base64.b64encode(value).decode()}
