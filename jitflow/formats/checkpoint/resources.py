"""How a checkpoint holds the state that is not a graph's variables.

Each part of a resource is a tensor named NAME-PART, as TensorFlow 1 names a table's keys and values. One more tensor,
the manifest, is JSON that says whose those are. TensorFlow ignores the tensors that it is not asked for.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import DataLossError
from jitflow.formats.checkpoint.base import Checkpoint
from jitflow.ops.state.snapshots import ResourceId, Tensors

MANIFEST = "_JITFLOW_RESOURCES"


class SavedResource(NamedTuple):
    identity: ResourceId
    worker: str  # its device if that is on a worker, else empty
    tensors: Tensors  # none if it is in its first state


class ManifestEntry(NamedTuple):
    identity: ResourceId
    worker: str
    names: Mapping[str, str]  # of the tensors, by part

    def read(self, checkpoint: Checkpoint) -> Tensors:
        return {part: checkpoint.read(name) for part, name in self.names.items()}


def unused_name(name: str, *taken: Collection[str]) -> str:
    candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(1)))
    return next(each for each in candidates if not any(each in names for names in taken))


def resource_tensors(resources: Iterable[SavedResource], taken: Collection[str]) -> dict[str, Array]:
    """Return the resources' tensors and their manifest, under names that are not `taken`."""
    tensors: dict[str, Array] = {}
    manifest = []
    for identity, worker, parts in sorted(resources, key=lambda resource: resource[:2]):
        names = {}
        for part, array in parts.items():
            names[part] = unused_name(f"{identity.name}-{part}", taken, tensors)
            tensors[names[part]] = array
        manifest.append({**identity._asdict(), "worker": worker, "tensors": names})
    return tensors | {MANIFEST: np.array(json.dumps(manifest).encode(), object)}


def read_manifest(checkpoint: Checkpoint) -> list[ManifestEntry] | None:
    """Return None if the checkpoint has no manifest."""
    if MANIFEST not in checkpoint:
        return None
    text = checkpoint.read(MANIFEST)
    try:
        return [
            ManifestEntry(
                ResourceId(*(str(entry[field]) for field in ResourceId._fields)),
                str(entry["worker"]),
                {part: str(name) for part, name in entry["tensors"].items()},
            )
            for entry in json.loads(text.item())
        ]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise DataLossError(f"the list of resources in the checkpoint {checkpoint.prefix} is corrupt") from None
