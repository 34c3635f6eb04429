"""The prefix that a checkpoint's files share."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from jitflow.formats.files import PathLike
from jitflow.storage.drafts import names_in

_PART = re.compile(r"(\.index|\.meta|(\.data)?-(\d{5}|\?{5})-of-(\d{5}|\?{5}))$")
_DATA = re.compile(r"\.data-\d{5}-of-\d{5}")
_STEP = re.compile(r"-([0-9]+)$")


@dataclass(frozen=True)
class Prefix:
    """A folder, and the start of the names in it. That may be empty, as in "run/", which a `Path` cannot express."""

    parent: Path
    name: str

    @staticmethod
    def of(prefix: Prefix | PathLike) -> Prefix:
        if isinstance(prefix, Prefix):
            return prefix
        folder, name = os.path.split(Path(prefix))
        return Prefix(Path(folder), name)

    @staticmethod
    def of_file(path: Path) -> Prefix:
        """Return the prefix of a checkpoint's .index, .meta or data file. Any other path is taken as a prefix."""
        return Prefix(path.parent, _PART.sub("", path.name))

    def __str__(self) -> str:
        return os.path.join(self.parent, self.name) if self.parent.parts or not self.name else self.name

    def file(self, suffix: str) -> Path:
        return self.parent / (self.name + suffix)

    @property
    def index(self) -> Path:
        return self.file(".index")

    @property
    def meta(self) -> Path:
        return self.file(".meta")

    def data(self, shard: int, shards: int) -> Path:
        return self.file(f".data-{shard:05d}-of-{shards:05d}")

    def data_files(self) -> list[Path]:
        """Return the data files that exist, whatever their count of shards."""
        names = [name for name in names_in(self.parent) if name.startswith(self.name)]
        return [self.parent / name for name in names if _DATA.fullmatch(name, len(self.name))]

    @property
    def run(self) -> str:
        """Return the name without its step: "model" for "model-100"."""
        return _STEP.sub("", self.name)

    @property
    def step(self) -> int:
        """Return the number at the end of the name, or -1."""
        return int(match[1]) if (match := _STEP.search(self.name)) else -1
