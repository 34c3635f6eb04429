"""The checkpoint format from before TensorFlow 0.12: tables, PREFIX or PREFIX-N-of-M, that hold the data too."""

from __future__ import annotations

import glob
from pathlib import Path

from jitflow import dtypes, protos
from jitflow.errors import DataLossError
from jitflow.formats.checkpoint.base import Checkpoint, Piece, StoredTensor, extents_of, size_of
from jitflow.formats.checkpoint.prefix import Prefix
from jitflow.formats.checkpoint.table import read_table
from jitflow.formats.files import blaming, parse_binary
from jitflow.protos import Message
from jitflow.protos.tensors import listed_elements

SHARD_SUFFIX = "-?????-of-?????"


def legacy_files(prefix: Prefix) -> list[Path]:
    if prefix.file("").is_file():
        return [prefix.file("")]
    return sorted(map(Path, glob.glob(glob.escape(str(prefix)) + SHARD_SUFFIX)))


class LegacyCheckpoint(Checkpoint):
    def __init__(self, prefix: Prefix, files: list[Path]) -> None:
        super().__init__(prefix)
        for path in files:
            table = read_table(path)
            with blaming(path):
                if b"" not in table:
                    raise DataLossError("it has no list of its tensors")
                for meta in parse_binary(table.pop(b""), protos.SavedTensorSlices).meta.tensor:
                    self.tensors.setdefault(meta.name, StoredTensor.declared(meta.type, meta.shape))
                for value in table.values():
                    self._add_piece(parse_binary(value, protos.SavedTensorSlices).data)

    def _add_piece(self, saved: Message) -> None:
        if (tensor := self.tensors.get(saved.name)) is None:
            raise DataLossError(f"'{saved.name}' is not in its list of tensors")
        if tensor.dtype.itemsize or tensor.dtype is dtypes.string:
            region, elements = tensor.region(extents_of(saved.slice)), listed_elements(saved.data, tensor.dtype)
            if len(elements) != size_of(region):
                raise DataLossError(f"the size of '{saved.name}' does not match its shape")
            tensor.pieces.append(Piece(region, elements.copy))
