"""The checkpoints in a training folder, and TensorFlow's file named "checkpoint", which lists them."""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from jitflow import protos
from jitflow.errors import DataLossError, NotFoundError
from jitflow.formats.checkpoint.prefix import Prefix
from jitflow.formats.checkpoint.reading import checkpoint_exists, open_checkpoint
from jitflow.formats.files import as_text, parse_text, read_bytes, text_bytes
from jitflow.protos import Message
from jitflow.storage.drafts import WriteRequest, drafting, names_in, publish

STATE_FILE = "checkpoint"
INTERIM_SUFFIX = r"\.jitflow-[0-9a-f]{32}"  # of the checkpoint that a SavedModel uses while it is being replaced
UUID_SUFFIX = r"\.[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15}"  # of the drafts that version 0.1 leaves when killed
_MOST_NAME_BYTES = 240
_MOST_STATE_BYTES = 64 << 20


def prefixes_in(folder: Path) -> list[Prefix]:
    """Return the prefixes of the .index and .meta files in a folder, except those of drafts."""
    names = sorted(name for name in names_in(folder) if name.endswith((".index", ".meta")))
    prefixes = dict.fromkeys(Prefix.of_file(folder / name) for name in names)
    return [prefix for prefix in prefixes if not _is_draft(prefix)]


def _is_draft(prefix: Prefix) -> bool:
    if re.search(f"{UUID_SUFFIX}$", prefix.name):
        return not prefix.data_files() and not prefix.meta.exists()  # a user may end a prefix with a UUID too
    return bool(re.search(f"{INTERIM_SUFFIX}$", prefix.name))


def last_whole_step(prefixes: Collection[Prefix]) -> Prefix | None:
    """Return the highest step that opens, or else the highest. Return None unless all are of one training run."""
    if len({prefix.run for prefix in prefixes}) != 1:
        return None
    ordered = sorted(prefixes, key=lambda prefix: (prefix.step, prefix.name), reverse=True)
    return next(filter(_is_whole, ordered), ordered[0]) if len(ordered) > 1 else ordered[0]


def _is_whole(prefix: Prefix) -> bool:
    try:
        open_checkpoint(prefix)
    except (NotFoundError, DataLossError):
        return False
    return True


def latest_step(folder: Path) -> Prefix | None:
    """Return the folder's latest whole checkpoint, or None if it has none or has those of several runs."""
    if (state := _valid_state(folder)) and (named := _prefix_in(folder, state.model_checkpoint_path)):
        # A step that the file lists as earlier was rolled back. One that it lacks was saved after it was written.
        if (latest := _latest_from(named, state.all_model_checkpoint_paths)) and _is_whole(latest):
            return latest
        if steps := [prefix for prefix in prefixes_in(folder) if prefix.run == named.run]:
            return last_whole_step(steps)
    return last_whole_step(prefixes_in(folder))


def _latest_from(start: Prefix, earlier: Iterable[str]) -> Prefix | None:
    """Return `start`, or the highest whole step of its run that is not among the `earlier` paths."""
    passed = {_prefix_in(start.parent, path) for path in earlier}
    later = [each for each in prefixes_in(start.parent) if each.run == start.run and each.step > start.step >= 0]
    return last_whole_step([start, *(each for each in later if each not in passed)])


def named_step(folder: Path) -> Prefix | None:
    """Return the prefix that the folder's "checkpoint" file names, if there is such a file."""
    state = _read_state(folder)
    return _prefix_in(folder, state.model_checkpoint_path) if state else None


def record_step(saved: Prefix) -> None:
    """Bring the folder's "checkpoint" file up to date after a save, if there is such a file."""
    folder = saved.parent
    if not _valid_state(folder):
        return
    file = (folder / STATE_FILE).resolve()
    with drafting(file, WriteRequest(file)) as drafts:
        if state := _valid_state(folder):
            _add_step(state, saved)
            publish(drafts.write([text_bytes(state)], file), file)


def _add_step(state: Message, saved: Prefix) -> None:
    folder, now = saved.parent, time.time()
    paths, times = list(state.all_model_checkpoint_paths), list(state.all_model_checkpoint_timestamps)
    has_times = bool(times) and len(times) == len(paths)
    listed = dict(zip(paths, times if has_times else [now] * len(paths), strict=True))
    current = _prefix_in(folder, state.model_checkpoint_path)
    if current and all(_prefix_in(folder, path) != current for path in listed):
        listed[state.model_checkpoint_path] = now
    # Saves of different steps may end in any order, so the one that was current stays so if it is higher.
    latest = _latest_from(saved, [path for path in listed if _prefix_in(folder, path) != current]) or saved
    kept = {path: at for path, at in listed.items() if _prefix_in(folder, path) not in (saved, latest)}
    kept = {path: at for path, at in kept.items() if "/" in path or checkpoint_exists(Prefix(folder, path))}
    kept |= {prefix.name or "./": now for prefix in (saved, latest)}
    state.model_checkpoint_path = latest.name or "./"
    state.all_model_checkpoint_paths[:] = list(kept)
    state.all_model_checkpoint_timestamps[:] = list(kept.values()) if has_times else []


def _read_state(folder: Path) -> Message | None:
    if not (file := folder / STATE_FILE).is_file() or file.stat().st_size > _MOST_STATE_BYTES:
        return None
    if (text := as_text(read_bytes(file))) is None:
        return None
    try:
        return parse_text(text, protos.CheckpointState)
    except DataLossError as error:
        raise DataLossError(f"{file} cannot be read: {error.message}") from None


def _valid_state(folder: Path) -> Message | None:
    """Return None also for a file that only has the name."""
    with suppress(DataLossError):
        return _read_state(folder)
    return None


def _prefix_in(folder: Path, written: str) -> Prefix | None:
    """Return what a path in the "checkpoint" file stands for. Only its last part counts, as folders get moved."""
    name = re.split(r"[/\\]", written)[-1]
    if not written or name in (".", "..") or "\0" in name or len(name.encode()) > _MOST_NAME_BYTES:
        return None
    return Prefix.of_file(folder / name) if name else Prefix(folder, "")
