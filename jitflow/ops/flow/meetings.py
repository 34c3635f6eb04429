"""Where the members of a collective meet when no edge can join them, as in different runs or different loops.

Runs with one collective graph key form steps, in the order in which they start. A run takes part in one step, so it
meets the same runs at all of its collectives. Only a pass adds the op, so a file cannot name it.
"""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from jitflow.dtypes import Array, DType
from jitflow.errors import AbortedError, DeadlineExceededError, InvalidArgumentError
from jitflow.ops.arguments import scalar, valued
from jitflow.ops.definition import OpDef
from jitflow.ops.environment import Resources
from jitflow.ops.flow.collectives import GATHER, REDUCE

MEET = "_Meet"

_MERGES = {"Add": np.add, "Mul": np.multiply, "Min": np.minimum, "Max": np.maximum}
_WARNING_SECONDS = 10.0
_log = logging.getLogger("jitflow.collectives")


class Keys(NamedTuple):
    size: int
    group: int
    instance: int

    def __str__(self) -> str:
        return f"instance {self.instance} of group {self.group}"


class Terms(NamedTuple):
    """What the members of an instance must agree on, besides its keys."""

    op: str  # the first version; for a broadcast, the sender's
    dtype: DType
    merge_op: str | None
    final_op: str | None


class Seat(NamedTuple):
    """What is known of a member before the run."""

    name: str
    rank: tuple[Any, ...]  # the members' inputs are combined in this order
    terms: Terms
    is_sender: bool
    keys: Keys | None  # None if the run computes them
    use: int = 0  # how often its device has had these keys before, as in a function that is called twice
    graph_key: int | None = None  # None if the other members are in its own run

    @property
    def awaited(self) -> str:
        where = "this run" if self.graph_key is None else f"runs with the collective graph key {self.graph_key}"
        return f"the other members of {self.keys or 'its collective'}, in {where}"


def disagreement(seats: Sequence[Seat]) -> str:
    """Why these cannot be all the members of one instance; empty if they can."""
    first, senders = seats[0], sum(seat.is_sender for seat in seats)
    for seat in seats:
        if seat.terms != first.terms:
            return f"'{first.name}' and '{seat.name}' have the same keys, but differ in op, dtype or reduction"
    if first.terms.op == REDUCE and (first.terms.merge_op not in _MERGES or first.terms.final_op not in ("Id", "Div")):
        return f"merge_op must be one of {', '.join(_MERGES)}, and final_op Id or Div"
    if first.terms.op not in (REDUCE, GATHER) and senders != 1:
        return f"a broadcast needs one sender, but this has {senders}"
    return ""


class _Place(NamedTuple):
    keys: Keys
    use: int
    iterations: tuple[int, ...]  # of the loops around the member


class _Arrival(NamedTuple):
    seat: Seat
    given: list[Array]
    company: Future[list[tuple[Seat, list[Array]]]]  # all the members in order, or none if one will never come


class Step:
    """Runs that have all the members of their collectives between them. They may be on different event loops."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ranks: dict[tuple[Keys, int], set[tuple[Any, ...]]] = {}
        self._waiting: dict[_Place, list[_Arrival]] = {}
        self._deserted: set[Keys | None] = set()

    @property
    def is_full(self) -> bool:
        return all(len(ranks) >= keys.size for (keys, _), ranks in self._ranks.items())

    @property
    def waiting_count(self) -> int:
        return sum(map(len, self._waiting.values()))

    def admit(self, seats: Sequence[Seat]) -> bool:
        """Takes the seats if they are all free."""
        wanted = [(self._ranks.get((seat.keys, seat.use), ()), seat.keys, seat) for seat in seats if seat.keys]
        if any(seat.rank in taken or len(taken) >= keys.size for taken, keys, seat in wanted):
            return False
        for _, keys, seat in wanted:
            self._ranks.setdefault((keys, seat.use), set()).add(seat.rank)
        return True

    def arrive(self, place: _Place, arrival: _Arrival) -> None:
        with self._lock:
            self._waiting.setdefault(place, []).append(arrival)
            self._settle(place)

    def leave(self, seats: Sequence[Seat]) -> None:
        """Each member waits for all, so any who wait for a run that has ended would wait for ever."""
        with self._lock:
            self._deserted.update(seat.keys for seat in seats)
            for place in list(self._waiting):
                self._settle(place)

    def _settle(self, place: _Place) -> None:
        arrivals = self._waiting[place]
        is_complete = len(arrivals) == place.keys.size
        if is_complete or place.keys in self._deserted:
            del self._waiting[place]
            company = sorted([(each.seat, each.given) for each in arrivals], key=lambda pair: pair[0].rank)
            for arrival in arrivals:
                if arrival.company.set_running_or_notify_cancel():
                    arrival.company.set_result(company if is_complete else [])


class OpenSteps:
    """A session's steps that still lack runs, for one collective graph key."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._steps: list[Step] = []

    @contextmanager
    def joined(self, seats: Sequence[Seat]) -> Iterator[Step]:
        """The oldest with room. If the run fails, that step takes no more, so that later runs start afresh."""
        with self._lock:
            step = next((step for step in self._steps if step.admit(seats)), None)
            if step is None:
                self._steps.append(step := Step())
                step.admit(seats)
            if step.is_full:
                self._steps.remove(step)
        try:
            yield step
        except BaseException:
            with self._lock:
                self._steps = [other for other in self._steps if other is not step]
            raise
        finally:
            step.leave(seats)


_STEPS: ContextVar[Mapping[int | None, Step]] = ContextVar("jitflow_steps")  # by a seat's graph key


@contextmanager
def taking_seats(seats: Sequence[Seat], resources: Resources) -> Iterator[Step]:
    """For the length of a run. Gives the step at which the run's own members meet each other."""
    own, shared = Step(), [seat for seat in seats if seat.graph_key is not None]
    if not shared:
        _STEPS.set({None: own})
        yield own
        return
    key = shared[0].graph_key
    with resources.get_or_create((OpenSteps, key), OpenSteps).joined(shared) as step:
        _STEPS.set({None: own, key: step})
        yield own


async def meet(position: Array, keys: list[Array], given: list[Array], *, seat: Seat, timeout_seconds: float) -> Array:
    """`position` has the iteration of each loop that the member is in. `keys` is empty if the seat has them."""
    known = seat.keys or Keys(*(scalar(valued(key), name) for key, name in zip(keys, Keys._fields, strict=True)))
    if known.size < 1:
        raise InvalidArgumentError(f"group_size must be at least 1, not {known.size}")
    arrival = _Arrival(seat, given, Future())
    _STEPS.get()[seat.graph_key].arrive(_Place(known, seat.use, tuple(position.tolist())), arrival)
    text = "'%s' has waited %g s for %s"
    warning = asyncio.get_running_loop().call_later(
        _WARNING_SECONDS, _log.warning, text, seat.name, _WARNING_SECONDS, seat.awaited
    )
    try:
        company = await asyncio.wait_for(asyncio.wrap_future(arrival.company), max(timeout_seconds, 0) or None)
    except TimeoutError:
        raise DeadlineExceededError(f"it waited its timeout_seconds, {timeout_seconds:g}, for {seat.awaited}") from None
    finally:
        warning.cancel()
    if not company:
        raise AbortedError(f"the run that has another member of {known} failed, or ended without reaching it")
    if fault := disagreement([other for other, _ in company]):
        raise InvalidArgumentError(fault)
    return _combined(seat.terms, [x for _, inputs in company for x in inputs])


def _combined(terms: Terms, inputs: list[Array]) -> Array:
    if terms.op != REDUCE:
        return np.concatenate(inputs) if terms.op == GATHER else inputs[0]
    if len({x.shape for x in inputs}) > 1:
        raise InvalidArgumentError(f"the members' shapes differ: {', '.join(str(list(x.shape)) for x in inputs)}")
    with np.errstate(all="ignore"):
        merged, count = reduce(_MERGES[str(terms.merge_op)], inputs), len(inputs)
        if terms.final_op == "Div":
            merged = (merged - np.fmod(merged, count)) // count if merged.dtype.kind in "iu" else merged / count
    return np.asarray(merged)


MEETING = OpDef(MEET, "position: int64, keys: K*int32, given: N*T -> data: T", "", meet, stateful=True)
