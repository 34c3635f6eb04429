"""Finds the files of the model that a path stands for."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from jitflow import protos
from jitflow.errors import DataLossError, InvalidArgumentError, NotFoundError
from jitflow.formats.checkpoint import checkpoint_exists
from jitflow.formats.checkpoint.bundle import index_file
from jitflow.formats.files import as_text, parse_text, read_bytes
from jitflow.formats.kinds import Kind, refuse_foreign

SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")
_CHECKPOINT_PART = re.compile(r"(\.index|\.meta|(\.data)?-(\d{5}|\?{5})-of-(\d{5}|\?{5}))$")
_GRAPH_SUFFIXES = (".pb", ".pbtxt")
_MOST_NAMES_SHOWN = 8


@dataclass(frozen=True)
class Location:
    graph_file: Path
    kind: Kind | None = None  # None if only the file's content can tell
    checkpoint: Path | None = None  # the prefix of one that goes with a meta graph


def locate(path: Path) -> Location:
    if path.is_dir():
        return _in_folder(path)
    if path.name in SAVED_MODEL_NAMES:
        return Location(path)
    prefix = _prefix_of(path)
    if prefix != path or _meta_file(path).exists() or not path.exists():
        return _of_checkpoint(prefix, path)
    return _in_folder(path.parent) if path.name == "checkpoint" else Location(path)


def checkpoint_prefix(path: Path) -> Path:
    """Of the checkpoint that a prefix, one of its files, or its folder stands for."""
    if index_file(path).exists():
        return path
    if not path.is_dir():
        return _prefix_of(path) if checkpoint_exists(_prefix_of(path)) else path
    if latest := _latest_checkpoint(path) or _last_step(_prefixes_among(sorted(path.iterdir()))):
        return latest
    raise NotFoundError(f"the folder {path} does not hold the checkpoints of one training run; give a prefix")


def _prefixes_among(files: list[Path]) -> list[Path]:
    return list(dict.fromkeys(_prefix_of(file) for file in files if file.suffix in (".meta", ".index")))


def _last_step(prefixes: list[Path]) -> Path | None:
    """None unless they are the steps of one training run."""
    if len({re.sub(r"-\d+$", "", prefix.name) for prefix in prefixes}) != 1:
        return None
    return max(prefixes, key=lambda prefix: (len(prefix.name), prefix.name))


def _prefix_of(path: Path) -> Path:
    return Path(_CHECKPOINT_PART.sub("", str(path)))


def _meta_file(prefix: Path) -> Path:
    return Path(f"{prefix}.meta")


def _of_checkpoint(prefix: Path, given: Path) -> Location:
    if _meta_file(prefix).exists():
        return Location(_meta_file(prefix), Kind.META_GRAPH, prefix)
    if not checkpoint_exists(prefix):
        raise NotFoundError(f"there is no model at {given}")
    if prefix.parent.name == "variables" and (found := _saved_model_in(prefix.parent.parent)):
        return found
    # A training run often writes its graph with the first checkpoint only.
    if len(metas := list(prefix.parent.glob("*.meta"))) == 1:
        return Location(metas[0], Kind.META_GRAPH, prefix)
    raise NotFoundError(
        f"the checkpoint {prefix} holds only values: there is no {_meta_file(prefix).name} with its graph. "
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
        complete = [version for version in versions if _saved_model_in(version)] or versions
        newest = max(complete, key=lambda version: int(version.name))
        return _saved_model_in(newest) or _among(newest, sorted(newest.iterdir()))
    return _among(folder, children)


def _among(folder: Path, children: list[Path]) -> Location:
    if (latest := _latest_checkpoint(folder)) and checkpoint_exists(latest):
        return _of_checkpoint(latest, folder)
    prefixes = _prefixes_among(children)
    if latest := _last_step(prefixes):
        return _of_checkpoint(latest, folder)
    graphs = [child for child in children if child.suffix in _GRAPH_SUFFIXES or _saved_model_in(child)]
    if len(choices := prefixes + graphs) == 1:
        return locate(choices[0])
    if choices:
        names = ", ".join(choice.name for choice in choices[:_MOST_NAMES_SHOWN])
        raise InvalidArgumentError(f"{folder} holds several models; name one of them: {names}")
    for child in filter(Path.is_file, children):
        if child.suffix in (".h5", ".hdf5", ".keras", ".tflite", ".onnx"):
            with child.open("rb") as file:
                refuse_foreign(file.read(512), child)
    raise NotFoundError(f"{folder} holds no saved_model.pb, checkpoint or GraphDef")


def _latest_checkpoint(folder: Path) -> Path | None:
    """What the file named "checkpoint" points to. Only the last part of that path counts: folders get moved."""
    if not (state := folder / "checkpoint").is_file():
        return None
    try:
        written = parse_text(as_text(read_bytes(state)) or "", protos.CheckpointState).model_checkpoint_path
    except DataLossError as error:
        raise DataLossError(f"{state} cannot be read: {error.message}") from None
    name = re.split(r"[/\\]", written)[-1]
    return _prefix_of(folder / name) if name.strip(".") and "\0" not in name and len(name) < 200 else None


def check_inside(path: Path, graph_file: Path) -> Path:
    """`path` made absolute, if it lies in the folder of the model's graph file once links are followed.

    Caches such as Hugging Face's link each file into one store, so the folder that the graph file leads to counts too.
    """
    if "\0" not in str(path):
        real = Path(os.path.realpath(path))
        homes = os.path.realpath(graph_file.parent), os.path.dirname(os.path.realpath(graph_file))
        if any(map(real.is_relative_to, homes)):
            return Path(os.path.abspath(path))
    raise InvalidArgumentError(f"{graph_file} refers to {path}, which is outside the model's folder")
