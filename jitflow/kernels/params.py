"""The parameters of a native kernel, given by the names of the `Struct` through which the kernel reads them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from jitflow.errors import InternalError
from jitflow.native.language import WORD, Struct
from jitflow.native.unit import Unit
from jitflow.ops.environment import Environment


@dataclass(frozen=True)
class SessionWord:
    """A parameter that differs between sessions, such as the address of a node's random stream."""

    find: Callable[[Environment], int]


class Fields(NamedTuple):
    """The contents of a struct, one word each. A unit stands for the address of its code."""

    struct: type[Struct]
    words: tuple[int | float | Unit | SessionWord, ...]


NO_FIELDS = Fields(Struct, ())


def fields(struct: type[Struct], /, **values: Any) -> Fields:
    """Return the contents of a struct from a value for each of its fields.

    A `Words` field takes the `Fields` of a nested struct, or a sequence of those and of words.
    """
    if values.keys() != struct.LAYOUT.keys():
        raise InternalError(f"{struct.__name__} has the fields {list(struct.LAYOUT)}, but was given {list(values)}")
    words: list[Any] = []
    for name, kind, count in _layout(struct):  # type: ignore[arg-type]  # a class is hashable
        value = values[name]
        if kind == "Words":
            start = len(words)
            for item in [value] if isinstance(value, Fields) else value:
                words += item.words if isinstance(item, Fields) else [item]
            if count not in (0, len(words) - start):
                raise InternalError(f"{struct.__name__}.{name} takes {count} words, not {len(words) - start}")
        elif kind == "int" and isinstance(value, float):
            raise InternalError(f"{struct.__name__}.{name} takes an int, not {value}")
        else:
            words.append(float(value) if kind == "float" else value)
    return Fields(struct, tuple(words))


@cache
def _layout(struct: type[Struct]) -> list[tuple[str, str, int]]:
    """Return each field's name, kind and number of words, which is 0 for an open-ended one."""
    ends = [*(field.offset for field in struct.LAYOUT.values()), struct.BYTES][1:]
    pairs = zip(struct.LAYOUT.items(), ends, strict=True)
    return [(name, field.kind, (end - field.offset) // WORD) for (name, field), end in pairs]
