"""The rendezvous of a collective's participants when no edge can join them, as in different runs or different loops.

Runs with one collective graph key are grouped in the order in which they start. A run joins one rendezvous, so it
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

RENDEZVOUS_OP = "_CollectiveRendezvous"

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


class Participant(NamedTuple):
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


def disagreement(participants: Sequence[Participant]) -> str:
    """Return why these cannot be all the members of one instance, or an empty string if they can."""
    first, senders = participants[0], sum(participant.is_sender for participant in participants)
    for participant in participants:
        if participant.terms != first.terms:
            return f"'{first.name}' and '{participant.name}' have the same keys, but differ in op, dtype or reduction"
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
    participant: Participant
    given: list[Array]
    everyone: Future[list[tuple[Participant, list[Array]]]]  # all the members in order, or none if one will never come


class CollectiveRendezvous:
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

    def admit(self, participants: Sequence[Participant]) -> bool:
        """Admit the participants if all their ranks are free, and return whether they were."""
        wanted = [
            (self._ranks.get((participant.keys, participant.use), ()), participant.keys, participant)
            for participant in participants
            if participant.keys
        ]
        if any(participant.rank in taken or len(taken) >= keys.size for taken, keys, participant in wanted):
            return False
        for _, keys, participant in wanted:
            self._ranks.setdefault((keys, participant.use), set()).add(participant.rank)
        return True

    def arrive(self, place: _Place, arrival: _Arrival) -> None:
        with self._lock:
            self._waiting.setdefault(place, []).append(arrival)
            self._settle(place)

    def leave(self, participants: Sequence[Participant]) -> None:
        """Release those who wait for these participants, whose run has ended, as they would wait for ever."""
        with self._lock:
            self._deserted.update(participant.keys for participant in participants)
            for place in list(self._waiting):
                self._settle(place)

    def _settle(self, place: _Place) -> None:
        arrivals = self._waiting[place]
        is_complete = len(arrivals) == place.keys.size
        if is_complete or place.keys in self._deserted:
            del self._waiting[place]
            everyone = sorted([(each.participant, each.given) for each in arrivals], key=lambda pair: pair[0].rank)
            for arrival in arrivals:
                if arrival.everyone.set_running_or_notify_cancel():
                    arrival.everyone.set_result(everyone if is_complete else [])


class OpenRendezvous:
    """A session's steps that still lack runs, for one collective graph key."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: list[CollectiveRendezvous] = []

    @contextmanager
    def joined(self, participants: Sequence[Participant]) -> Iterator[CollectiveRendezvous]:
        """Join the oldest rendezvous with room. If the run fails, it takes no more, so later runs start afresh."""
        with self._lock:
            rendezvous = next((rendezvous for rendezvous in self._open if rendezvous.admit(participants)), None)
            if rendezvous is None:
                self._open.append(rendezvous := CollectiveRendezvous())
                rendezvous.admit(participants)
            if rendezvous.is_full:
                self._open.remove(rendezvous)
        try:
            yield rendezvous
        except BaseException:
            with self._lock:
                self._open = [other for other in self._open if other is not rendezvous]
            raise
        finally:
            rendezvous.leave(participants)


_CURRENT: ContextVar[Mapping[int | None, CollectiveRendezvous]] = ContextVar(
    "jitflow_collective_rendezvous"
)  # by a participant's graph key


@contextmanager
def participating(participants: Sequence[Participant], resources: Resources) -> Iterator[CollectiveRendezvous]:
    """Take part for the length of a run, and yield the rendezvous of the run's own members."""
    own, shared = (
        CollectiveRendezvous(),
        [participant for participant in participants if participant.graph_key is not None],
    )
    if not shared:
        _CURRENT.set({None: own})
        yield own
        return
    key = shared[0].graph_key
    with resources.get_or_create((OpenRendezvous, key), OpenRendezvous).joined(shared) as rendezvous:
        _CURRENT.set({None: own, key: rendezvous})
        yield own


async def participate(
    position: Array, keys: list[Array], given: list[Array], *, participant: Participant, timeout_seconds: float
) -> Array:
    """Wait for the others, and combine the inputs. `keys` is empty if the participant has them already."""
    known = participant.keys or Keys(*(scalar(valued(key), name) for key, name in zip(keys, Keys._fields, strict=True)))
    if known.size < 1:
        raise InvalidArgumentError(f"group_size must be at least 1, not {known.size}")
    arrival = _Arrival(participant, given, Future())
    _CURRENT.get()[participant.graph_key].arrive(_Place(known, participant.use, tuple(position.tolist())), arrival)
    text = "'%s' has waited %g s for %s"
    warning = asyncio.get_running_loop().call_later(
        _WARNING_SECONDS, _log.warning, text, participant.name, _WARNING_SECONDS, participant.awaited
    )
    try:
        everyone = await asyncio.wait_for(asyncio.wrap_future(arrival.everyone), max(timeout_seconds, 0) or None)
    except TimeoutError:
        raise DeadlineExceededError(
            f"it waited its timeout_seconds, {timeout_seconds:g}, for {participant.awaited}"
        ) from None
    finally:
        warning.cancel()
    if not everyone:
        raise AbortedError(f"the run that has another member of {known} failed, or ended without reaching it")
    if fault := disagreement([other for other, _ in everyone]):
        raise InvalidArgumentError(fault)
    return _combined(participant.terms, [x for _, inputs in everyone for x in inputs])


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


RENDEZVOUS_DEF = OpDef(
    RENDEZVOUS_OP, "position: int64, keys: K*int32, given: N*T -> data: T", "", participate, stateful=True
)
