"""Messages in files, binary or text."""

from __future__ import annotations

import codecs
import os
import re
from pathlib import Path
from typing import Any

from jitflow.errors import DataLossError, InvalidArgumentError, NotFoundError, PermissionDeniedError
from jitflow.protos import Message

PathLike = str | os.PathLike[str]

MOST_MESSAGE_BYTES = 2 << 30  # protobuf's own limit
_TEXT_SUFFIXES = (".pbtxt", ".txt", ".txtpb", ".textproto", ".prototxt")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def read_bytes(path: Path) -> bytes:
    try:
        if not path.is_file() and path.exists():
            raise InvalidArgumentError(f"{path} is not a file; jf.load_model opens a model's folder")
        if path.stat().st_size > MOST_MESSAGE_BYTES:
            raise InvalidArgumentError(f"{path} exceeds the limit of {MOST_MESSAGE_BYTES:,} bytes")
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise NotFoundError(f"there is no file {path}") from None
    except PermissionError:
        raise PermissionDeniedError(f"{path} may not be read") from None


def parse_message(data: bytes, message_class: Any, path: Path) -> Message:
    """Parse the contents of `path`, which are binary or text whatever the file's name."""
    from google.protobuf.message import DecodeError

    problem = "it is truncated, corrupt or of another kind"
    if (text := _as_text(data)) is not None:
        try:
            return _parse_text(text, message_class)
        except ValueError as error:
            problem = str(error)[:300]
    try:
        # A short binary message may look like text, and a line of text may parse as unknown binary fields.
        message = message_class.FromString(data)
        if message.ListFields():
            return message
    except (DecodeError, UnicodeDecodeError):
        pass
    raise DataLossError(f"{path} cannot be read as a {message_class.DESCRIPTOR.name}: {problem}")


def _as_text(data: bytes) -> str | None:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    return None if _CONTROL_BYTE.search(data) else data.decode("utf-8-sig", "replace")


def _parse_text(text: str, message_class: Any) -> Message:
    from google.protobuf import text_format

    try:
        return text_format.Parse(text, message_class(), allow_unknown_field=True)
    except (text_format.ParseError, RecursionError) as error:
        raise ValueError(str(error)) from None


def write_message(message: Message, path: PathLike, as_text: bool | None = None) -> None:
    """Unless `as_text` says otherwise, a name such as *.pbtxt gets text and any other gets binary."""
    path = Path(path)
    if path.suffix in _TEXT_SUFFIXES if as_text is None else as_text:
        from google.protobuf import text_format

        path.write_text(text_format.MessageToString(message), encoding="utf-8")
    else:
        path.write_bytes(message.SerializeToString(deterministic=True))
