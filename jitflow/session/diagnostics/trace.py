"""`jf.Trace`: where the time of some runs went."""

from __future__ import annotations

import json
import os
import threading
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from jitflow.display import Picture, Pictured
from jitflow.errors import InvalidArgumentError
from jitflow.sched.recording import RECORDER, Recording, Stage
from jitflow.sched.sites import Site
from jitflow.storage.atomic import replace_file

_MOST_EVENTS_A_RUN = 1 << 19
_MOST_NAMES_SAVED = 50  # of a fused region, in each of its events


class _Adding:
    lock = threading.RLock()  # runs on several threads may share a trace, which stays free to be copied


os.register_at_fork(after_in_child=lambda: setattr(_Adding, "lock", threading.RLock()))


class TraceEvent(NamedTuple):
    """One call of a kernel, or one wait for an async op. Times are in seconds from the start of the first run."""

    name: str
    op: str
    run: int
    start: float
    duration: float
    thread: int
    device: str
    frame: str  # the innermost loop's name, or empty
    iteration: int
    is_wait: bool
    is_resumed: bool  # a later part of a call that paused, as a compiled loop does every so often
    within: str  # the compiled loop whose own time includes this, or empty
    fused: tuple[str, ...]  # the nodes that a fused region stands for
    source: str  # the files and lines that built it, as in `model.py:12,14`, or empty


class Table(str):
    """Text that a notebook shows as it is."""

    def __repr__(self) -> str:
        return str(self)


class _EventBuffer:
    """The `Recorder` behind a trace. It keeps whole recordings until it is full, and then only counts their events."""

    def __init__(self, max_events: int) -> None:
        self.runs = self.unkept_events = 0
        self.recordings: list[Recording] = []
        self._room = max_events

    def room(self) -> int:
        return max(min(self._room, _MOST_EVENTS_A_RUN), 0)

    def add(self, recording: Recording) -> None:
        with _Adding.lock:
            self.runs += 1
            if self._room <= 0:
                self.unkept_events += int(recording.header["dropped"]) + recording.event_count
                return
            self._room -= recording.event_count or 1
            self.recordings.append(recording)


class Trace(Pictured):
    """Pass one as `trace=` to any number of runs. It keeps about the first `max_events` events, and counts the rest."""

    def __init__(self, max_events: int = 1_000_000) -> None:
        if not isinstance(max_events, int) or max_events < 0:
            raise InvalidArgumentError(f"max_events must be a whole number, not {max_events!r}")
        self._buffer = _EventBuffer(max_events)
        self._recordings = self._buffer.recordings

    @property
    def runs(self) -> int:
        """Return how many runs have been recorded."""
        return self._buffer.runs

    @property
    def dropped(self) -> int:
        """Return how many events did not fit."""
        return self._buffer.unkept_events + sum(int(each.header["dropped"]) for each in self._recordings)

    @property
    def events(self) -> list[TraceEvent]:
        """Return every event that was kept, in order of its start."""
        origin, events = self._origin(), []
        for run, recording in enumerate(list(self._recordings)):
            for node, iteration, start, end, thread, is_resumed, _ in recording.events.tolist():
                site: Site = recording.sites[node]
                times = {"start": (start - origin) / 1e9, "duration": (end - start) / 1e9}
                place = {"run": run, "thread": thread, "iteration": iteration, "is_resumed": bool(is_resumed)}
                events.append(TraceEvent(**times, **place, **site._asdict()))
        return sorted(events, key=lambda event: event.start)

    @property
    def peak_bytes(self) -> int:
        """Return the most memory that a run held after any kernel, without its feeds, constants and variables."""
        return max((int(each.events["bytes_held"].max(initial=0)) for each in self._recordings), default=0)

    @property
    def preparation(self) -> dict[str, float]:
        """Return, by stage, the seconds spent on planning, fusing and compiling what the runs used, at any time."""
        totals: dict[str, float] = defaultdict(float)
        for stage, start, end in self._preparations():
            totals[stage] += (end - start) / 1e9
        return dict(totals)

    def summary(self, rows: int = 30) -> str:
        """Return a table of the nodes that took longest."""
        totals: dict[tuple[str, ...], float] = defaultdict(float)
        calls: Counter[tuple[str, ...]] = Counter()
        for event in self.events:
            note = "waits" if event.is_wait else f"inside {event.within}" if event.within else _abridged(event.fused)
            row = event.name, event.op, event.device.rpartition("device:")[2], event.frame, note
            totals[row] += event.duration
            calls[row] += not event.is_resumed
        ranked = sorted(totals, key=lambda row: -totals[row])
        table = [["node", "op", "device", "loop", "calls", "total ms", "mean µs", ""]]
        for key in ranked[:rows]:
            total, count = totals[key], calls[key] or 1
            table.append([*key[:-1], str(count), f"{total * 1e3:.3f}", f"{total / count * 1e6:.1f}", key[-1]])
        seconds = sum(each.header["end"] - each.header["start"] for each in self._recordings) / 1e9
        facts = [f"{self.runs} runs" if self.runs != 1 else "1 run", f"{seconds * 1e3:.3f} ms"]
        facts.append(f"peak memory {self.peak_bytes / 2**20:.2f} MB")
        facts += [f"{stage} {taken * 1e3:.1f} ms" for stage, taken in self.preparation.items()]
        ends = [f"and {len(ranked) - rows} more nodes"] if len(ranked) > rows else []
        ends += [f"{self.dropped} events did not fit, and are not counted"] if self.dropped else []
        return Table("\n".join([", ".join(facts), *_aligned(table, numbers=range(4, 7)), *ends]))

    def picture(self) -> Picture:
        """Draw a timeline of the nodes that took longest."""
        from jitflow.pictures.timeline import draw_timeline

        return draw_timeline(self.events)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write Chrome's trace JSON, which Perfetto opens. Each run is a process there."""
        entries: list[dict[str, Any]] = [_naming(0, "preparation")]
        origin = self._origin()
        earliest = min([origin, *(start for _, start, _ in self._preparations())])
        for lane, (stage, began, ended) in enumerate(self._preparations()):
            entries.append(_span(stage, "preparation", (began - earliest) / 1e3, (ended - began) / 1e3, 0, lane))
        entries += [_naming(run + 1, f"run {run}") for run in range(len(self._recordings))]
        threads: dict[int, int] = {}
        for number, event in enumerate(self.events):
            start, thread = (
                event.start * 1e6 + (origin - earliest) / 1e3,
                threads.setdefault(event.thread, len(threads)),
            )
            entry = _span(event.name, event.op, start, event.duration * 1e6, event.run + 1, thread)
            entry["args"] = {name: getattr(event, name) for name in ("op", "device", "frame", "iteration", "source")}
            entry["args"]["fused"] = event.fused[:_MOST_NAMES_SAVED]
            if event.is_wait:  # waits overlap without nesting, which only async entries may do
                end = start + entry.pop("dur")
                entries += [entry | {"ph": "b", "id": number}, entry | {"ph": "e", "id": number, "ts": end}]
            else:
                entries.append(entry)
        other = {"peak_bytes": self.peak_bytes, "dropped_events": self.dropped}
        replace_file(path, json.dumps({"traceEvents": entries, "otherData": other}).encode())

    def _origin(self) -> int:
        return min((int(each.header["start"]) for each in self._recordings), default=0)

    def _preparations(self) -> list[Stage]:
        return sorted({span for each in self._recordings for span in each.preparation}, key=lambda span: span[1])

    def __repr__(self) -> str:
        return self.summary(10)


def checked_trace(trace: Any) -> Trace | None:
    if trace is not None and not isinstance(trace, Trace):
        raise InvalidArgumentError(f"trace must be a jf.Trace or None, not {trace!r:.60}")
    return trace


class RecordingInto:
    """A context manager that records the runs that start in it, with those of their partitions and their ops."""

    def __init__(self, trace: Trace | None) -> None:
        self._trace = checked_trace(trace)

    def __enter__(self) -> None:
        self._token = RECORDER.set(self._trace._buffer if self._trace else None)

    def __exit__(self, *_: object) -> None:
        RECORDER.reset(self._token)


def _abridged(names: tuple[str, ...]) -> str:
    return f"fuses {', '.join(names[:6])}" + (f" and {len(names) - 6} more" if names[6:] else "") if names else ""


def _aligned(table: list[list[str]], numbers: range) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join(
            f"{cell:{'>' if index in numbers else '<'}{widths[index]}}" for index, cell in enumerate(row)
        ).rstrip()
        for row in table
    ]


def _span(name: str, category: str, start: float, duration: float, process: int, thread: int) -> dict[str, Any]:
    return {"name": name, "cat": category, "ph": "X", "ts": start, "dur": duration, "pid": process, "tid": thread}


def _naming(process: int, name: str) -> dict[str, Any]:
    return {"name": "process_name", "ph": "M", "pid": process, "args": {"name": name}}
