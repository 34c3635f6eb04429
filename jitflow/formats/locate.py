"""Finds the files of the model that a path stands for."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from jitflow.errors import DataLossError, InvalidArgumentError, NotFoundError
from jitflow.formats.checkpoint import Prefix, checkpoint_exists
from jitflow.formats.checkpoint.steps import (
    INTERIM_SUFFIX,
    STATE_FILE,
    last_whole_step,
    latest_step,
    named_step,
    prefixes_in,
)
from jitflow.formats.kinds import Kind, is_onnx, refuse_foreign
from jitflow.protos import Message
from jitflow.storage.drafts import is_draft

SUFFIX_COLLECTION = "jitflow_checkpoint_suffix"
GRAPH_FILE = "saved_model.pb"
SAVED_MODEL_NAMES = (GRAPH_FILE, "saved_model.pbtxt")
_GRAPH_SUFFIXES = (".pb", ".pbtxt", ".onnx")
_MOST_NAMES_SHOWN = 8


class Location(NamedTuple):
    graph_file: Path
    kind: Kind | None = None  # None if only the file's content can tell
    checkpoint: Prefix | None = None  # the prefix of one that goes with a meta graph


def variables_prefix(folder: Path, meta: Message) -> Prefix:
    """Return the prefix of the checkpoint that belongs to one of a SavedModel's graphs."""
    suffix = ""
    if SUFFIX_COLLECTION in meta.collection_def:
        suffix = b"".join(meta.collection_def[SUFFIX_COLLECTION].bytes_list.value).decode(errors="replace")
        if not re.fullmatch(INTERIM_SUFFIX, suffix):
            raise DataLossError(f"{folder / GRAPH_FILE} is corrupt: its checkpoint has the suffix {suffix!r:.60}")
    return Prefix(folder / "variables", f"variables{suffix}")


def locate(path: Path) -> Location:
    if path.is_dir():
        return _in_folder(path)
    if path.name in SAVED_MODEL_NAMES:
        return Location(path)
    prefix = Prefix.of_file(path)
    if prefix.name != path.name or prefix.meta.exists() or not path.exists():
        return _of_checkpoint(prefix, path)
    return _in_folder(path.parent) if path.name == STATE_FILE else Location(path)


def onnx_file(path: Path) -> Path | None:
    """Return the ONNX file that a path stands for, going by its name or its first bytes, or None."""
    file = locate(path).graph_file
    if file.suffix == ".onnx":
        return file
    with contextlib.suppress(OSError):  # whoever reads it says what is wrong
        if file.is_file():
            with file.open("rb") as opened:
                return file if is_onnx(opened.read(8)) else None
    return None


def checkpoint_prefix(path: Path) -> Prefix:
    """Return the prefix that a prefix, one of a checkpoint's files, or a folder stands for."""
    if (prefix := Prefix.of(path)).index.exists():
        return prefix
    if not path.is_dir():
        return Prefix.of_file(path) if checkpoint_exists(Prefix.of_file(path)) else prefix
    if latest := latest_step(path):
        return latest
    if runs := list(dict.fromkeys(prefix.run for prefix in prefixes_in(path))):
        names = ", ".join(runs[:_MOST_NAMES_SHOWN])
        raise NotFoundError(
            f"the folder {path} holds the checkpoints of several training runs ({names}); give a prefix"
        )
    raise NotFoundError(f"the folder {path} holds no checkpoint")


def _of_checkpoint(prefix: Prefix, given: Path) -> Location:
    if prefix.meta.exists():
        return Location(prefix.meta, Kind.META_GRAPH, prefix)
    if not checkpoint_exists(prefix):
        raise NotFoundError(f"there is no model at {given}")
    if prefix.parent.name == "variables" and (found := _saved_model_in(prefix.parent.parent)):
        return found
    # A training run often writes its graph with the first checkpoint only, and `Session.save` never writes one.
    graphs = [each for each in prefixes_in(prefix.parent) if each.meta.exists()]
    of_run = [each for each in graphs if each.run == prefix.run and each.step <= prefix.step]
    if of_run or len(graphs) == 1:
        return Location(max(of_run or graphs, key=lambda each: each.step).meta, Kind.META_GRAPH, prefix)
    raise NotFoundError(
        f"the checkpoint {prefix} holds only values: there is no {prefix.meta.name} with its graph. "
        "Restore it in the program that wrote it, and export a SavedModel"
    )


def _saved_model_in(folder: Path) -> Location | None:
    return next((Location(folder / name) for name in SAVED_MODEL_NAMES if (folder / name).exists()), None)


def _in_folder(folder: Path) -> Location:
    if found := _saved_model_in(folder):
        return found
    children = sorted(folder.iterdir())
    versions = [child for child in children if child.name.isdecimal() and child.is_dir() and any(child.iterdir())]
    if versions:
        # The newest may still be being written.
        complete = [each for each in versions if _saved_model_in(each) or any(each.glob("*.onnx"))] or versions
        newest = max(complete, key=lambda version: int(version.name))
        return _saved_model_in(newest) or _among(newest, sorted(newest.iterdir()))
    return _among(folder, children)


def _among(folder: Path, children: list[Path]) -> Location:
    if (latest := named_step(folder)) and checkpoint_exists(latest):
        return _of_checkpoint(latest, folder)
    prefixes = prefixes_in(folder)
    if latest := last_whole_step(prefixes):
        return _of_checkpoint(latest, folder)
    graphs = [child for child in children if child.suffix in _GRAPH_SUFFIXES or _saved_model_in(child)]
    graphs = [graph for graph in graphs if not is_draft(graph)]
    if len(graphs) == 1 and not prefixes:
        return locate(graphs[0])
    if choices := [prefix.name for prefix in prefixes] + [graph.name for graph in graphs]:
        names = ", ".join(choices[:_MOST_NAMES_SHOWN])
        raise InvalidArgumentError(f"{folder} holds several models; name one of them: {names}")
    for child in filter(Path.is_file, children):
        if child.suffix in (".h5", ".hdf5", ".keras", ".tflite", ".ort"):
            with child.open("rb") as file:
                refuse_foreign(file.read(512), child)
    raise NotFoundError(f"{folder} holds no saved_model.pb, checkpoint, GraphDef or .onnx file")


def check_inside(path: Path, graph_file: Path) -> Path:
    """Return `path` made absolute, if it lies in the folder of the model's graph file once links are followed.

    Caches such as Hugging Face's link each file into one store, so the folder that the graph file leads to counts too.
    """
    if "\0" not in str(path):
        real = Path(os.path.realpath(path))
        homes = os.path.realpath(graph_file.parent), os.path.dirname(os.path.realpath(graph_file))
        if any(map(real.is_relative_to, homes)):
            return Path(os.path.abspath(path))
    raise InvalidArgumentError(f"{graph_file} refers to {path}, which is outside the model's folder")
