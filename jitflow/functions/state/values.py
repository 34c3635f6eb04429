"""The interpreter's own kinds of value. Beside these it holds traced values, and Python's objects as they are."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, NoReturn

from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.operators import negation
from jitflow.build.ndarray.values import NeedsValueError, Traced, traced_among

RETURN, RAISE = -1, -2  # the ways out of a frame, beside the indices of its instructions

Flag = Any  # a Python bool, or a traced one


class Missing(Enum):
    UNBOUND = auto()  # a variable that has no value
    NULL = auto()  # the empty slot of a call on the stack
    ABSENT = auto()  # in a join, what a path gives for something that it will never read


UNBOUND, NULL, ABSENT = Missing


class Line(NamedTuple):
    file: str
    number: int
    function: str


Site = tuple[Line, ...]  # a stack of calls, the innermost last


class Record:
    """An object of the interpreter's whose fields are values, so that the heap follows them and paths join them."""

    def variant(self) -> Hashable:
        """Return what two of this class must share to be joined field by field."""
        return None


class Choice:
    """One of several values that no single tensor can stand for, such as None or an array. Exactly one flag holds."""

    def __init__(self, alternatives: Sequence[tuple[Flag, Any]]) -> None:
        self.alternatives = tuple(alternatives)

    @staticmethod
    def of(alternatives: Sequence[tuple[Flag, Any]]) -> Any:
        return alternatives[0][1] if len(alternatives) == 1 else Choice(alternatives)


class Split(BaseException):
    """Asks for the current instruction to be run again for each alternative of a choice."""

    def __init__(self, choice: Choice, current: Choice) -> None:
        self.choice, self.current = choice, current


class Conflict:
    """Stands in a container whose contents could not be joined. It is an error only if the container is used."""

    def __init__(self, reason: str, loop: Hashable) -> None:
        self.reason, self.loop = reason, loop


class ConflictError(ConversionError):
    def __init__(self, conflict: Conflict) -> None:
        super().__init__(conflict.reason)
        self.loop = conflict.loop  # the one whose iterations disagree, if any


class Bound(Record):
    """A method with its object, or a `functools.partial`."""

    def __init__(self, function: Any, *args: Any, **kwargs: Any) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs

    def variant(self) -> Hashable:
        return id(self.function)


class Deferred(Record):
    """A call that Python makes as the graph runs, once its arguments are known: a message, or an exception."""

    def __init__(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], kind: type | None, site: Site = ()
    ) -> None:
        self.function, self.args, self.kwargs = function, tuple(args), kwargs
        self.kind = kind  # of the result, if that is known
        self.site = Opaque(site)  # where it was raised

    def variant(self) -> Hashable:
        return id(self.function), self.kind, self.site, len(self.args), tuple(self.kwargs)

    def __hash__(self) -> NoReturn:
        inner = [each for each in self.args if isinstance(each, Deferred)]
        for each in inner:
            hash(each)
        for each in traced_among(self.args):
            raise NeedsValueError(each, "this text")
        raise ConversionError("this value is known only as the function runs, so it cannot be a key")


class Opaque:
    """Holds a constant that the heap is not to look into."""

    def __init__(self, item: Any) -> None:
        self.item = item

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Opaque) and self.item == other.item

    def __hash__(self) -> int:
        return hash(self.item)


class Suspended(Record):
    """A call of an async function, an async op or a generator, which does nothing until it is awaited or iterated."""

    def __init__(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], *, is_generator: bool) -> None:
        self.function, self.args, self.kwargs = function, tuple(args), kwargs
        self.is_generator = is_generator
        self.is_spent = False

    def variant(self) -> Hashable:
        return id(self.function), self.is_generator


class Exit(NamedTuple):
    """A way that control may go on: to an instruction, or out of the frame with the one value on `stack`."""

    flag: Flag  # whether it does
    stack: tuple[Any, ...]
    knows: tuple[Choice, Any] | None = None  # a choice, and what it is narrowed to on this way


Exits = dict[int, Exit]  # by target; exactly one flag holds


class Outcome:
    """What a call gives in place of its result if it may raise."""

    def __init__(self, exits: Exits) -> None:
        self.exits = exits


def negated(flag: Flag) -> Flag:
    return negation(flag) if isinstance(flag, Traced) else not flag
