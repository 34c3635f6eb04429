"""The part of Python that runs both interpreted and compiled by Numba.

Such code works on raw memory: every address is an int, and a `Struct` gives names to the words at one. The decorators
here only take note of a function, so that nothing but the compiling process imports Numba.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

WORD = 8
UNBOUNDED = 1 << 40

Atomic: TypeAlias = int  # a word that threads share: the field reads as its address, for the atomic primitives


class Words(Protocol):
    """A pointer to 64-bit integers."""

    def __getitem__(self, index: int) -> int: ...
    def __setitem__(self, index: int, value: int) -> None: ...


class Field(NamedTuple):
    offset: int
    kind: str  # the annotation: int, float, Atomic or Words


ROUTINES: dict[Callable[..., Any], bool] = {}  # whether each is always inlined
SERVICES: dict[str, Callable[..., Any]] = {}
STRUCTS: list[type[Struct]] = []


def routine(function: Function) -> Function:
    """Mark a function as compilable. It is compiled into each unit that calls it."""
    ROUTINES[function] = False
    return function


def inlined(function: Function) -> Function:
    """Mark a small routine that is always inlined."""
    ROUTINES[function] = True
    return function


def service(function: Function) -> Function:
    """Mark a routine of ints that is compiled once, into the runtime, and called from other units by its symbol."""
    SERVICES[symbol_of(function)] = function
    return function


def symbol_of(function: Callable[..., Any]) -> str:
    return f"jitflow_{function.__name__}"


def inline_words(count: int = 0) -> Any:
    """Declare the length of a `Words` field. The last may have length 0, and then runs on past the struct's end."""
    return count


class _StructType(type(ctypes.Structure)):  # type: ignore[misc]
    __call__ = type(ctypes.Structure).from_address

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Any:
        layout: dict[str, Field] = {}
        members: list[tuple[str, Any]] = []
        size = 0
        for field, kind in namespace.get("__annotations__", {}).items():
            layout[field] = Field(size, kind)
            count = namespace.pop(field) if kind == "Words" else 1
            if kind == "Atomic":
                namespace[field] = property(lambda self, offset=size: ctypes.addressof(self) + offset)  # type: ignore[misc]
            member = ctypes.c_int64 * (count or UNBOUNDED) if kind == "Words" else _MEMBER_TYPES[kind]
            members.append((f"_{field}" if kind == "Atomic" else field, member))
            size += count * WORD
        struct = super().__new__(cls, name, bases, namespace | {"LAYOUT": layout, "BYTES": size, "_fields_": members})
        if members:
            STRUCTS.append(struct)
        return struct


_MEMBER_TYPES = {"int": ctypes.c_int64, "Atomic": ctypes.c_int64, "float": ctypes.c_double}

if TYPE_CHECKING:

    class Struct:
        LAYOUT: dict[str, Field]
        BYTES: int

        def __init__(self, address: int) -> None: ...

else:

    class Struct(ctypes.Structure, metaclass=_StructType):
        """Named words: `Value(address).rank` reads one, and `Value.BYTES` is the size. Subclasses are not extended."""
