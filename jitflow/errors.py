"""The errors that jitflow raises, under TensorFlow's names."""

from __future__ import annotations

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "CancelledError",
    "DataLossError",
    "DeadlineExceededError",
    "FailedPreconditionError",
    "FallbackWarning",
    "InternalError",
    "InvalidArgumentError",
    "NotFoundError",
    "OpError",
    "OutOfRangeError",
    "PermissionDeniedError",
    "ResourceExhaustedError",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UnknownError",
]


class OpError(Exception):
    """A graph could not be built, opened or run. `node` is the name of the node at fault, if there is one."""

    def __init__(self, message: str, node: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.node = node


class AbortedError(OpError):
    """The operation was given up because of a concurrent one."""


class AlreadyExistsError(OpError):
    """Something that was to be created is already there."""


class CancelledError(OpError):
    """An op was refused or given up, as an enqueue is on a closed queue. A cancelled task gets asyncio's own error."""


class DataLossError(OpError):
    """A file is truncated or corrupt."""


class DeadlineExceededError(OpError, TimeoutError):
    """A run outlived its timeout."""


class FailedPreconditionError(OpError):
    """The session is not in a state for this, as when a variable has no value yet."""


class InternalError(OpError):
    """A fault in jitflow itself."""


class InvalidArgumentError(OpError, ValueError):
    """A graph, a feed or an op's input is wrong."""


class NotFoundError(OpError):
    """A name refers to nothing."""


class OutOfRangeError(OpError):
    """Something was read past its end, such as a closed and empty queue."""


class PermissionDeniedError(OpError):
    """The operation is not allowed."""


class ResourceExhaustedError(OpError):
    """Memory, or room in a queue, ran out."""


class UnauthenticatedError(OpError):
    """Credentials are missing or wrong."""


class UnavailableError(OpError):
    """The session is closed."""


class UnimplementedError(OpError):
    """jitflow lacks an op, or this use of it."""


class UnknownError(OpError):
    """A failure that fits no other class."""


class FallbackWarning(RuntimeWarning):
    """A compile or an optional pass failed, or the cache is unusable; runs give the same answers, more slowly."""
