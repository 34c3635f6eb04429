"""Reading and writing files, and the messages in them, with failures worded as jitflow's errors."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jitflow import protos
from jitflow.errors import (
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
)
from jitflow.formats.kinds import TABLE_MAGIC, Kind, kind_of_binary, kind_of_text, refuse_foreign
from jitflow.protos import Message
from jitflow.storage.atomic import checked_path, replace_file

PathLike = str | os.PathLike[str]

MOST_MESSAGE_BYTES = 2 << 30  # protobuf's own limit
_TEXT_SUFFIXES = (".pbtxt", ".txt", ".txtpb", ".textproto", ".prototxt")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_PACKED_TYPE = re.compile(r"\[type\.googleapis\.com/[\w.]*\.(\w+)\](?=\s*\{)")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Return the operating system's errors as jitflow's, and refuses a device or a pipe, which could block forever."""
    try:
        if path.exists() and not path.is_file():
            hint = "; jf.load_model opens a model's folder" if path.is_dir() else ""
            raise InvalidArgumentError(f"{path} is not a file{hint}")
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise NotFoundError(f"there is no file {path}") from None
    except PermissionError:
        raise PermissionDeniedError(f"{path} may not be read") from None
    except OSError as error:
        raise InvalidArgumentError(f"{path} cannot be read: {error.strerror}") from None


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Name the file in what its contents raise."""
    try:
        yield
    except (DataLossError, InvalidArgumentError) as error:
        raise DataLossError(f"{path} is truncated or corrupt: {error.message}") from None


def read_bytes(path: Path) -> bytes:
    with reading(path):
        if path.stat().st_size > MOST_MESSAGE_BYTES:
            raise InvalidArgumentError(f"{path} exceeds the limit of {MOST_MESSAGE_BYTES:,} bytes")
        return path.read_bytes()


def read_model_message(path: Path, expected: Kind | None = None) -> tuple[Kind, Message]:
    """Return the GraphDef, meta graph or SavedModel in a file. Unless `expected`, the kind goes by content."""
    data = read_bytes(path)
    refuse_foreign(data, path)
    if data.endswith(TABLE_MAGIC):
        raise InvalidArgumentError(f"{path} is part of a checkpoint, not a graph; jf.load_model opens checkpoints")
    problem = "it is truncated, corrupt or of another kind"
    if (text := as_text(data)) is not None:
        kind = expected or kind_of_text(text)
        try:
            return kind, parse_text(text, getattr(protos, kind.value))
        except DataLossError as error:
            problem = error.message
    kind = expected or kind_of_binary(data)
    try:
        # A short binary message may look like text, and a line of text may parse as unknown binary fields.
        if (message := parse_binary(data, getattr(protos, kind.value))).ListFields():
            return kind, message
    except DataLossError:
        pass
    raise DataLossError(f"{path} cannot be read as a {kind.value}: {problem}")


def as_text(data: bytes) -> str | None:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    return None if _CONTROL_BYTE.search(data) else data.decode("utf-8-sig", "replace")


def parse_binary(data: bytes, message_class: Any) -> Message:
    from google.protobuf.message import DecodeError

    try:
        return message_class.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise DataLossError(f"a {message_class.DESCRIPTOR.name} message is corrupt") from None


def parse_text(text: str, message_class: Any) -> Message:
    from google.protobuf import text_format

    try:
        message = text_format.Parse(_PACKED_TYPE.sub(r"\1", text), message_class(), allow_unknown_field=True)
    except RecursionError:
        raise DataLossError("its messages are nested too deeply") from None
    except (text_format.ParseError, ValueError, TypeError, OverflowError) as error:
        raise DataLossError(" ".join(str(error).split())[:300]) from None
    if not message.ListFields() and any(line.strip()[:1] not in ("", "#") for line in text.splitlines()):
        raise DataLossError("it has none of the fields of one")
    return message


def write_message(message: Message, path: PathLike, as_text: bool | None = None) -> None:
    """Write a message to a file.

    Unless `as_text` says otherwise, a name such as *.pbtxt gets text and any other gets binary.
    """
    is_text = Path(checked_path(path)).suffix in _TEXT_SUFFIXES if as_text is None else as_text
    replace_file(path, text_bytes(message) if is_text else binary_bytes(message))


def text_bytes(message: Message) -> bytes:
    from google.protobuf import text_format

    return _within_limit(text_format.MessageToString(message).encode(), message)


def binary_bytes(message: Message) -> bytes:
    from google.protobuf.message import EncodeError

    try:
        return _within_limit(message.SerializeToString(deterministic=True), message)
    except EncodeError as error:
        raise ResourceExhaustedError(f"the {message.DESCRIPTOR.name} is too large or too deep: {error}") from None


def _within_limit(data: bytes, message: Message) -> bytes:
    """Return the data if it is small enough to be read back, so that such a file never replaces a readable one."""
    if len(data) > MOST_MESSAGE_BYTES:
        raise ResourceExhaustedError(f"the {message.DESCRIPTOR.name} exceeds the limit of {MOST_MESSAGE_BYTES:,} bytes")
    return data
