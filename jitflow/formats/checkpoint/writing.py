"""Replaces a checkpoint so that its prefix always holds the old tensors or the new, for TensorFlow's reader too.

Two files cannot be replaced at once. So an interim index names the new data under a count of shards that the old one
does not use, and stands while the data takes its usual name.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from jitflow.dtypes import Array
from jitflow.errors import OpError
from jitflow.formats.checkpoint.bundle import BundleEncoder, shard_count
from jitflow.formats.checkpoint.prefix import Prefix
from jitflow.formats.checkpoint.steps import UUID_SUFFIX, record_step
from jitflow.formats.files import PathLike
from jitflow.storage.drafts import Drafts, WriteRequest, drafting, make_folder, names_in, publish, write_errors


def write_checkpoint(
    prefix: Prefix | PathLike, tensors: Mapping[str, Array], request: WriteRequest | None = None
) -> None:
    """Write `tensors` as one shard, and update the folder's "checkpoint" file if it has one."""
    prefix = Prefix.of(prefix)
    request = request or WriteRequest(prefix.index)
    with write_errors(prefix), drafting_checkpoint(prefix, request) as drafts:
        if request.is_superseded:
            return
        draft = CheckpointDraft(drafts, prefix, tensors)
        request.check_cancelled()
        with request.superseding():
            draft.publish()
        record_step(prefix)


@contextmanager
def drafting_checkpoint(prefix: Prefix, request: WriteRequest) -> Iterator[Drafts]:
    """Lock a prefix for the block, and remove what dead writers left in its folder."""
    make_folder(prefix.parent)
    with drafting(prefix.index, request, _remove_unused_data) as drafts:
        _remove_uuid_drafts(prefix)
        try:
            yield drafts
        finally:
            _remove_unused_data(prefix.index)


class CheckpointDraft:
    """All the files that replacing a checkpoint takes, so that publishing them needs no more room."""

    def __init__(self, drafts: Drafts, prefix: Prefix, tensors: Mapping[str, Array]) -> None:
        self._drafts, self._prefix = drafts, prefix
        encoder, old_data = BundleEncoder(), prefix.data_files()
        self._data = drafts.write(encoder.data(tensors), min(old_data, default=prefix.index))
        self._index = drafts.write([encoder.index(1)], prefix.index)
        self._renames = [(self._data, prefix.data(0, 1)), (self._index, prefix.index)]
        if prefix.index.exists():
            taken = {int(path.name[-5:]) for path in old_data}
            shards = next(count for count in itertools.count(2) if count not in taken)
            interim_index = drafts.write([encoder.index(shards)], prefix.index)
            self._renames[:0] = [(drafts.duplicate(self._data), prefix.data(0, shards)), (interim_index, prefix.index)]

    def publish_copy(self, other: Prefix) -> None:
        """Give the tensors a second prefix, which is new."""
        publish(self._drafts.duplicate(self._data), other.data(0, 1))
        publish(self._drafts.duplicate(self._index), other.index)

    def publish(self) -> None:
        for draft, target in self._renames:
            publish(draft, target)


def _remove_unused_data(index: Path) -> None:
    """Remove the data files that a locked index does not use. Those of one that cannot be read all stay."""
    if not index.name.endswith(".index"):
        return
    prefix = Prefix.of_file(index)
    with suppress(OpError, OSError):
        shards = shard_count(index) if index.exists() else None
        for path in prefix.data_files():
            if int(path.name[-5:]) != shards:
                path.unlink()


def _remove_uuid_drafts(prefix: Prefix) -> None:
    pattern = re.compile(rf"{re.escape(prefix.run)}(-\d+)?{UUID_SUFFIX}\.(data|spare|index|interim)")
    for name in filter(pattern.fullmatch, names_in(prefix.parent)):
        if not Prefix(prefix.parent, name.rpartition(".")[0]).data_files():
            with suppress(OSError):
                (prefix.parent / name).unlink()
