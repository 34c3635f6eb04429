import os

import numpy as np
import pytest

import jitflow as jf
from jitflow import dtypes, protos
from jitflow.errors import InvalidArgumentError, PermissionDeniedError
from jitflow.formats.checkpoint.writing import write_checkpoint
from tests.support.models import affine_graph, meta_graph, signature, write_saved_model

TABLE = {"key_dtype": dtypes.string, "value_dtype": dtypes.int64}


def write_lookup_model(folder, asset="words.txt", fixed_path=None):
    """Looks words up in a table that an init op reads from a file, and in one that the checkpoint holds."""
    graph = affine_graph()
    graph.feed("words", (None,), dtypes.string)
    graph.const("path", os.fsencode(fixed_path or "/where/it/was/exported"), dtype=dtypes.string)
    graph.const("missing", -1, dtype=dtypes.int64)
    graph.add("listed", "HashTableV2", shared_name="listed", **TABLE)
    graph.add("learnt", "MutableHashTableV2", use_node_name_sharing=True, **TABLE)
    graph.add("init", "InitializeTableFromTextFileV2", "listed", "path", key_index=-2, value_index=-1)
    graph.const("save/parts", [b"keys", b"values"], dtype=dtypes.string)
    graph.add("save/table", "RestoreV2", "save/path", "save/parts", "save/slices", dtypes=tuple(TABLE.values()))
    types = {"Tin": dtypes.string, "Tout": dtypes.int64}
    restore = graph.add("save/import", "LookupTableImportV2", "learnt", "save/table:0", "save/table:1", **types)
    graph.add_control_edge(restore, graph["save/restore_all"])
    for table in ("listed", "learnt"):
        graph.add(f"in_{table}", "LookupTableFindV2", table, "words", "missing")
    meta = meta_graph(
        graph,
        signature_def={"look": signature({"words": "words:0"}, {"line": "in_listed:0", "count": "in_learnt:0"})},
        collection_def={"legacy_init_op": protos.CollectionDef(node_list={"value": ["init"]})},
        asset_file_def=[] if fixed_path else [{"tensor_info": {"name": "path:0"}, "filename": asset}],
    )
    write_saved_model(folder, meta)
    state = {"a": np.float32(0), "b": np.float32(0), "keys": np.array([b"two"], object), "values": np.int64([22])}
    write_checkpoint(folder / "variables" / "variables", state)
    (folder / "assets").mkdir()
    (folder / "assets" / "words.txt").write_text("zero\none\ntwo\n")
    return folder


async def looked_up(folder):
    async with await jf.load_model(folder, jit="off") as model:
        return {key: value.tolist() for key, value in (await model(words=["two", "six"])).items()}


EXPECTED = {"line": [2, -1], "count": [22, -1]}


async def test_tables_are_filled_from_assets_and_from_the_checkpoint(tmp_path):
    assert await looked_up(write_lookup_model(tmp_path)) == EXPECTED


async def test_tables_come_along_when_a_model_is_applied(tmp_path):
    async with await jf.load_model(write_lookup_model(tmp_path), jit="off") as model:
        with jf.Graph() as graph:
            results = model.apply(words=["two", "six"])
    async with jf.Session(graph, jit="off") as session:
        assert {key: value.tolist() for key, value in (await session.run(results)).items()} == EXPECTED


async def test_a_text_saved_model_with_its_assets_in_a_collection(tmp_path):
    binary = write_lookup_model(tmp_path) / "saved_model.pb"
    meta = protos.SavedModel.FromString(binary.read_bytes()).meta_graphs[0]
    packed = f"[type.googleapis.com/tensorflow.AssetFileDef] {{ {meta.asset_file_def.pop()} }}"
    assets = f'collection_def {{ key: "saved_model_assets" value {{ any_list {{ value {{ {packed} }} }} }} }}'
    binary.with_suffix(".pbtxt").write_text(f"meta_graphs {{ {meta} {assets} }}")
    binary.unlink()
    assert await looked_up(tmp_path) == EXPECTED


async def test_a_cache_that_links_every_file_into_one_store(tmp_path):
    folder = write_lookup_model(tmp_path / "snapshot")
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate([path for path in folder.rglob("*") if path.is_file()]):
        path.symlink_to(path.rename(tmp_path / "blobs" / str(number)))
    assert await looked_up(folder) == EXPECTED


@pytest.mark.parametrize("way", ["parent", "absolute", "link", "constant", "variables"])
async def test_no_name_leads_outside_the_folder(tmp_path, way):
    (outside := tmp_path / "outside.txt").write_text("two\n")
    asset = {"parent": "../../outside.txt", "absolute": str(outside), "link": "link"}.get(way, "words.txt")
    folder = write_lookup_model(tmp_path / "model", asset, outside if way == "constant" else None)
    (folder / "assets" / "link").symlink_to(outside)
    if way == "variables":
        (folder / "variables").symlink_to((folder / "variables").rename(tmp_path / "moved"))
    with pytest.raises((InvalidArgumentError, PermissionDeniedError), match="outside"):
        await jf.load_model(folder, jit="off")
