"""Gives errors the traceback that they would have had if Python had run the function."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from functools import cache, lru_cache
from types import CodeType, TracebackType
from typing import TypeVar, cast

from jitflow.errors import InvalidArgumentError, OpError
from jitflow.functions.state.values import Line, Site

E = TypeVar("E", bound=BaseException)

_BUILT_AT = re.compile(r"The node was built at (.*):(\d+)")
_NODE = re.compile(r"^node '[^']*' \([^)]*\): ")
_PYTHONS_CLASSES: dict[type[Exception], re.Pattern[str]] = {
    ZeroDivisionError: re.compile("division by zero"),
    OverflowError: re.compile("integer is too large|power is too large"),
    IndexError: re.compile(r"\bind(ex|ices)\b|TensorListPopBack"),
}


def with_site(error: E, site: Site) -> E:
    """Put the frames of `site` in front of the error's traceback."""
    if isinstance(error, BaseException):
        traceback = error.__traceback__
        for line in reversed(site):
            traceback = _entry(line, traceback)
        error.__traceback__ = traceback
    return error


def _entry(line: Line, following: TracebackType | None) -> TracebackType:
    try:
        exec(_raising_code(line), {"__builtins__": {}, "error": RuntimeError})
    except RuntimeError as error:
        frame = error.__traceback__.tb_next.tb_frame  # type: ignore[union-attr]
    return TracebackType(following, frame, -1, line.number)  # with no instruction, Python underlines no columns


@lru_cache(1024)
def _raising_code(line: Line) -> CodeType:
    code = compile("raise error", line.file, "exec")
    return code.replace(co_firstlineno=line.number, co_name=line.function, co_qualname=line.function)


def located(error: BaseException, site: Site) -> str:
    message = _NODE.sub("", getattr(error, "message", None) or str(error))
    return f"{message} ({site[-1].file}, line {site[-1].number})" if site else message


def as_pythons(error: BaseException, sites: Mapping[tuple[str, int], Site]) -> BaseException:
    """Return the error of a run as the function's Python would raise it: in that class, and from the user's line."""
    origins = [match for note in getattr(error, "__notes__", ()) if (match := _BUILT_AT.match(note))]
    site = sites.get((origins[-1][1], int(origins[-1][2]))) if origins else None
    if site is None:
        return error
    if type(error) is InvalidArgumentError and error.node and _NODE.match(error.message):
        kind = next((kind for kind, words in _PYTHONS_CLASSES.items() if words.search(error.message)), ValueError)
        error = _class_of_both(cast(Hashable, kind))(located(error, site), error.node)
    error.__traceback__ = users_part(error.__traceback__)
    return with_site(error, site)


def users_part(traceback: TracebackType | None) -> TracebackType | None:
    """Return what follows the frames of jitflow's own with which a traceback starts."""
    while traceback and traceback.tb_frame.f_globals.get("__name__", "").startswith("jitflow."):
        traceback = traceback.tb_next
    return traceback


@cache
def _class_of_both(kind: type[Exception]) -> type[OpError]:
    if issubclass(InvalidArgumentError, kind):
        return InvalidArgumentError

    def __reduce__(error: OpError) -> tuple[object, ...]:
        return _rebuild, (kind, error.message, error.node)

    return type(kind.__name__, (InvalidArgumentError, kind), {"__module__": "builtins", "__reduce__": __reduce__})


def _rebuild(kind: type[Exception], message: str, node: str | None) -> OpError:
    return _class_of_both(cast(Hashable, kind))(message, node)
