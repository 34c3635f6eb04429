"""Turns an exception into what a client is told: a status code, and a message with no traceback and no path."""

from __future__ import annotations

import logging
import re
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from jitflow.errors import OpError

log = logging.getLogger("jitflow.serving")

Code = IntEnum(  # gRPC's status codes
    "Code",
    "OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED "
    "RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS "
    "UNAUTHENTICATED",
    start=0,
)

_CODE_OF_CLASS = {code.name.title().replace("_", "") + "Error": code for code in Code}
_FAULTS_OF_INPUT = (ValueError, TypeError, LookupError, ArithmeticError, AssertionError)  # as a function raises them
_FOLDERS = re.compile(r"""(?<![\w/.\]])/(?:[^\s/'":]+/)+""")
_MOST_CHARACTERS = 1000


class Status(NamedTuple):
    code: Code = Code.OK
    message: str = ""


def status_of(error: BaseException, source: object = None) -> Status:
    """Return the status for an error of the model at the path `source`, and log an error that is the server's own."""
    if isinstance(error, OpError):
        code = next(
            (_CODE_OF_CLASS[k.__name__] for k in type(error).__mro__ if k.__name__ in _CODE_OF_CLASS), Code.UNKNOWN
        )
        message = error.message
    elif isinstance(error, MemoryError):
        code, message = Code.RESOURCE_EXHAUSTED, "the server is out of memory"
    elif isinstance(error, _FAULTS_OF_INPUT):
        code, message = Code.INVALID_ARGUMENT, f"{type(error).__name__}: {error}"
    else:
        code, message = Code.INTERNAL, f"{type(error).__name__}; the server's log says more"
    if code is Code.INTERNAL:
        log.error("a request failed", exc_info=error)
    if isinstance(source, Path):  # its folders' names may hold spaces
        for folder in {source.parent, source.resolve().parent} - {Path("/")}:
            message = message.replace(f"{folder}/", "")
    message = _FOLDERS.sub("", message[:_MOST_CHARACTERS])
    return Status(code, message.encode(errors="replace").decode())
