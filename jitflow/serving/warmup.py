"""Warms a version up before it takes requests: by the requests that came with it, or else by its declared shapes."""

from __future__ import annotations

import asyncio
import contextlib
import struct
from collections.abc import Iterator
from pathlib import Path

from jitflow import protos
from jitflow.errors import DataLossError, InvalidArgumentError
from jitflow.formats.checkpoint.table import checksum
from jitflow.formats.files import parse_binary, read_bytes
from jitflow.protos import Message
from jitflow.serving import messages
from jitflow.serving.servable import Servable

_FILE = "assets.extra/tf_serving_warmup_requests"
_MOST_RECORDS = 1000
_MOST_BYTES = 2 << 30
_ANSWERS = {
    "predict_log": messages.predict,
    "classify_log": messages.classify,
    "regress_log": messages.regress,
    "multi_inference_log": messages.multi_inference,
}


async def warm_up(servable: Servable) -> None:
    """Compile each signature and run the warm-up requests. One of those that fails raises, as the version is broken."""
    cold = set(servable.signatures.values())
    for record in await asyncio.to_thread(_read_logs, servable.source):
        request = getattr(record, kind := record.WhichOneof("log_type")).request
        if kind == "predict_log":
            cold.discard(signature := servable.signature(request.model_spec.signature_name))
            await signature.warm_up(messages.predict_inputs(signature, request, _MOST_BYTES))
        await _ANSWERS[kind](servable, request, _MOST_BYTES)
    for signature in cold:
        if (example := signature.example()) is not None:
            with contextlib.suppress(InvalidArgumentError):  # a size of one may be too small for the model
                await signature.warm_up(example)


def _read_logs(source: object) -> list[Message]:
    if not isinstance(source, Path) or not (file := source / _FILE).is_file():
        return []
    logs = []
    for record in _records(read_bytes(file)):
        logs.append(parse_binary(record, protos.PredictionLog))
        if len(logs) > _MOST_RECORDS or not logs[-1].WhichOneof("log_type"):
            raise InvalidArgumentError(f"{_FILE} must hold at most {_MOST_RECORDS} PredictionLogs, each with a request")
    return logs


def _records(data: bytes) -> Iterator[bytes]:
    """Yield the records of a TFRecord file. Each is a length, its checksum, the bytes, and their checksum."""
    at = 0
    while at < len(data):
        start = at + 12
        end = start + int.from_bytes(data[at : at + 8], "little")
        sums = struct.pack("<II", checksum(data[at : at + 8]), checksum(data[start:end]))
        if data[at + 8 : start] + data[end : end + 4] != sums:
            raise DataLossError(f"{_FILE} is cut short, damaged, compressed, or no TFRecord file")
        yield data[start:end]
        at = end + 4
