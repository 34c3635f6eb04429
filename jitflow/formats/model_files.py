"""A SavedModel, a checkpoint with its meta graph, or a bare GraphDef, read into one form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from jitflow import protos
from jitflow.dtypes import Array
from jitflow.errors import DataLossError, InvalidArgumentError, NotFoundError
from jitflow.formats.checkpoint import Checkpoint, Prefix, checkpoint_exists, open_checkpoint
from jitflow.formats.checkpoint.legacy import legacy_files
from jitflow.formats.files import PathLike, blaming, parse_binary, read_model_message
from jitflow.formats.kinds import Kind
from jitflow.formats.locate import GRAPH_FILE, Location, check_inside, locate, variables_prefix
from jitflow.formats.object_graph import ObjectGraph
from jitflow.graph.functions import SavedGradient
from jitflow.graph.graph import split_tensor_name
from jitflow.protos import Message
from jitflow.protos.tensors import Allowance, decode_tensor
from jitflow.storage.atomic import read_consistently

_SERVING_TAGS = frozenset(["serve"])
_INIT_SIGNATURE = "__saved_model_init_op"
_INTERNAL_SIGNATURES = (_INIT_SIGNATURE, "__saved_model_train_op")
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")
_VARIABLE_COLLECTIONS = ("variables", "local_variables", "trainable_variables")


@dataclass(frozen=True)
class Signature:
    """Tensor names by key. A sparse or ragged tensor has a key for each part, such as "ids/values"."""

    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    defaults: Mapping[str, Array] = field(default_factory=dict)  # by an input's key
    method_name: str = ""

    def defaults_besides(self, fed_tensors: Iterable[str]) -> dict[str, Array]:
        """Return, by key, the defaults for the inputs that are not among these tensors."""
        fed = {name.removesuffix(":0") for name in fed_tensors}
        return {key: value for key, value in self.defaults.items() if self.inputs[key].removesuffix(":0") not in fed}


@dataclass(frozen=True)
class ModelFiles:
    graph_file: Path
    kind: Kind
    tags: tuple[str, ...] = ()
    all_tags: tuple[tuple[str, ...], ...] = ()  # of each meta graph in the file
    signatures: Mapping[str, Signature] = field(default_factory=dict)
    checkpoint_prefix: Prefix | None = None
    checkpoint: Checkpoint | None = None  # None if there are no such files
    restore_op: str = ""  # the node that the model's own saver would run
    init_ops: tuple[str, ...] = ()
    local_initializers: Mapping[str, str] = field(default_factory=dict)  # by variable, where no init op is named
    partitions: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # by variable: the whole's name, its slice
    trainable: frozenset[str] | None = None  # the variables, where TensorFlow 1's collections tell
    objects: ObjectGraph | None = None
    saved_gradients: Mapping[str, SavedGradient] = field(default_factory=dict)
    assets: Mapping[str, Path] = field(default_factory=dict)  # by the tensor that is to hold the path

    @property
    def readable_folder(self) -> Path:
        """Return where the model's ops may read: its folder, or the store that a cache has linked its files into."""
        folder = self.graph_file.parent.resolve()
        is_linked = any(not asset.resolve().is_relative_to(folder) for asset in self.assets.values())
        return self.graph_file.resolve().parent if is_linked else folder


def read_model_files(path: PathLike, tags: Iterable[str] | str | None = None) -> tuple[ModelFiles, Message]:
    """Return the model at `path`, and apart from it the GraphDef, which keeps the whole file in memory."""
    location = locate(Path(path).expanduser())
    # A new graph file takes the place of the old one before the checkpoint stops matching that.
    watched = [location.graph_file, location.graph_file.with_name(GRAPH_FILE)]
    chosen_tags = tags if tags is None or isinstance(tags, str) else tuple(tags)
    return read_consistently(watched, lambda: _read_files(location, chosen_tags))


def _read_files(location: Location, tags: Iterable[str] | str | None) -> tuple[ModelFiles, Message]:
    file = location.graph_file
    kind, message = read_model_message(file, location.kind)
    if kind is Kind.GRAPH_DEF:
        if not message.node:
            raise DataLossError(f"{file} holds no nodes")
        return ModelFiles(file, kind), message
    metas = list(message.meta_graphs) if kind is Kind.SAVED_MODEL else [message]
    meta = _chosen(metas, tags if kind is Kind.SAVED_MODEL else None, file)
    if not meta.graph_def.node:
        raise DataLossError(f"{file} holds no nodes")
    prefix = _checkpoint_prefix(location, kind, meta)
    init_ops, objects = _init_ops(meta, kind), None
    if meta.HasField("object_graph_def"):
        objects = ObjectGraph(meta.object_graph_def)
    with blaming(file):
        allowance = Allowance()
        signatures = {
            key: _signature(signature, allowance)
            for key, signature in sorted(meta.signature_def.items())
            if key not in _INTERNAL_SIGNATURES
        }
        variables = {key: _variable_defs(meta, key) for key in _VARIABLE_COLLECTIONS}
    local = variables["local_variables"] if init_ops is None else {}
    files = ModelFiles(
        graph_file=file,
        kind=kind,
        tags=_tags(meta),
        all_tags=tuple(map(_tags, metas)),
        signatures=signatures,
        checkpoint_prefix=prefix,
        checkpoint=_open_checkpoint(prefix, file),
        restore_op=meta.saver_def.restore_op_name,
        init_ops=_node_list(meta, "table_initializer") if init_ops is None else init_ops,
        local_initializers={name: each.initializer_name for name, each in local.items() if each.initializer_name},
        partitions=dict(_partitions(variables["variables"])),
        trainable=frozenset(variables["trainable_variables"]) if any(variables.values()) else None,
        objects=objects,
        saved_gradients=dict(_saved_gradients(meta, objects)) if objects else {},
        assets={asset.tensor_info.name: _asset_path(asset.filename, file) for asset in _assets(meta, file)},
    )
    return files, meta.graph_def


def _tags(meta: Message) -> tuple[str, ...]:
    return tuple(meta.meta_info_def.tags)


def _chosen(metas: list[Message], tags: Iterable[str] | str | None, file: Path) -> Message:
    if not metas:
        raise DataLossError(f"{file} holds no graph")
    if tags is None and len(metas) == 1:
        return metas[0]
    wanted = _SERVING_TAGS if tags is None else frozenset(tags.split(",") if isinstance(tags, str) else tags)
    by_tags = {frozenset(_tags(meta)): meta for meta in reversed(metas)}
    if wanted in by_tags:
        return by_tags[wanted]
    if tags is None and frozenset() in by_tags:  # a TensorFlow Hub module's graph for inference has no tags
        return by_tags[frozenset()]
    known = ", ".join(str(list(_tags(meta))) for meta in metas)
    raise NotFoundError(f"{file} has no graph with the tags {sorted(wanted)}; give tags= one of {known}")


def _checkpoint_prefix(location: Location, kind: Kind, meta: Message) -> Prefix:
    if kind is Kind.SAVED_MODEL:
        return variables_prefix(location.graph_file.parent, meta)
    return location.checkpoint or Prefix.of(location.graph_file.with_suffix(""))


def _open_checkpoint(prefix: Prefix, graph_file: Path) -> Checkpoint | None:
    if not checkpoint_exists(prefix):
        return None
    for path in [prefix.index, *prefix.data_files(), *legacy_files(prefix)]:
        check_inside(path, graph_file)
    return open_checkpoint(prefix)


def _signature(proto: Message, allowance: Allowance) -> Signature:
    inputs = dict(_tensor_names(proto.inputs))
    defaults = {key: decode_tensor(proto.defaults[key], allowance) for key in inputs if key in proto.defaults}
    return Signature(inputs, dict(_tensor_names(proto.outputs)), defaults, proto.method_name)


def _tensor_names(infos: Mapping[str, Message]) -> Iterator[tuple[str, str]]:
    for key, info in sorted(infos.items()):
        if info.HasField("coo_sparse"):
            for part in ("indices", "values", "dense_shape"):
                yield f"{key}/{part}", getattr(info.coo_sparse, f"{part}_tensor_name")
        elif info.HasField("composite_tensor"):
            yield from _tensor_names({f"{key}/{n}": part for n, part in enumerate(info.composite_tensor.components)})
        elif info.name:
            yield key, info.name


def _init_ops(meta: Message, kind: Kind) -> tuple[str, ...] | None:
    """Return the init ops that the model names. With None, its tables and local variables are to be initialised."""
    if _INIT_SIGNATURE in meta.signature_def:
        return tuple(info.name for info in meta.signature_def[_INIT_SIGNATURE].outputs.values())
    # A training program runs its local init op after it has restored a checkpoint.
    keys = _INIT_COLLECTIONS if kind is Kind.SAVED_MODEL else (*_INIT_COLLECTIONS, "local_init_op")
    return next(filter(None, (_node_list(meta, key) for key in keys)), None)


def _node_list(meta: Message, key: str) -> tuple[str, ...]:
    return tuple(meta.collection_def[key].node_list.value) if key in meta.collection_def else ()


def _variable_defs(meta: Message, key: str) -> dict[str, Message]:
    """Return a collection's variables by node name. The oldest files list only names."""
    packed = meta.collection_def[key].bytes_list.value if key in meta.collection_def else ()
    found = [parse_binary(item, protos.VariableDef) for item in packed]
    found += [protos.VariableDef(variable_name=name) for name in _node_list(meta, key)]
    return {split_tensor_name(each.variable_name)[0]: each for each in found}


def _partitions(variables: Mapping[str, Message]) -> Iterator[tuple[str, tuple[str, str]]]:
    for name, variable in variables.items():
        if (part := variable.save_slice_info_def).full_name:
            extents = ":".join(f"{start},{size}" for start, size in zip(part.var_offset, part.var_shape, strict=False))
            yield name, (part.full_name, " ".join([*map(str, part.full_shape), extents]))


def _saved_gradients(meta: Message, objects: ObjectGraph) -> Iterator[tuple[str, SavedGradient]]:
    for pair in meta.graph_def.library.registered_gradients:
        if saved := objects.saved_gradient(pair.gradient_func):
            yield pair.registered_op_type, saved


def _assets(meta: Message, file: Path) -> list[Message]:
    if meta.asset_file_def or "saved_model_assets" not in meta.collection_def:
        return list(meta.asset_file_def)
    packed = meta.collection_def["saved_model_assets"].any_list.value
    with blaming(file):
        return [parse_binary(item.value, protos.AssetFileDef) if item.value else item.AssetFileDef for item in packed]


def _asset_path(name: str, file: Path) -> Path:
    parts = PureWindowsPath(name)  # takes both kinds of slash
    if parts.anchor or ".." in parts.parts:
        raise InvalidArgumentError(f"{file} names the asset '{name}', which is outside the model's folder")
    return check_inside(file.parent.joinpath("assets", *parts.parts), file)
