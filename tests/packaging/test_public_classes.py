"""A public class shows the names that the API reference gives it, and no others."""

import re
from pathlib import Path

import jitflow as jf

MANUAL = (Path(__file__).resolve().parents[2] / "docs" / "api.md").read_text()
SECTIONS = dict(re.findall(r"^### `(?:[\w.]+\.)?(\w+)`$(.*?)(?=^##|\Z)", MANUAL, re.MULTILINE | re.DOTALL))


def documented(cls):
    """Return the members and attributes that the sections of a class and of its bases name."""
    text = "".join(SECTIONS.get(base.__name__, "") for base in cls.__mro__)
    members = re.findall(r"^- \*\*`(?:await )?\.(\w+)", text, re.MULTILINE)
    introduction = re.sub(r"^(- |  |\*\*).*", "", text, flags=re.MULTILINE)
    return {*members, *re.findall(r"`(?:\w+\.)?(\w+)[`\[]", introduction)}


def visible(value):
    builtin = next(base for base in type(value).__mro__ if base.__module__ == "builtins")
    return {name for name in dir(value) if not name.startswith("_")} - set(dir(builtin))


async def test_each_public_class_shows_only_its_documented_names(tmp_path):
    with jf.Graph() as graph:
        x, weight = jf.placeholder(jf.float32, []), jf.Variable(2.0)
        y = x * weight
        count = jf.while_loop(lambda i: i < 3, lambda i: i + 1, [0])
        entries = jf.lookup.KeyValueTensorInitializer([1], [2])
        values = [graph, x, x.node, weight, entries, jf.lookup.StaticHashTable(entries, 0), jf.sparse.from_dense([1])]
        values += jf.FIFOQueue(1, jf.float32), jf.TensorArray(jf.float32, 1), jf.train.SGD(), jf.train.Adam()
    values += (
        jf.function(lambda x: x),
        jf.float32,
        jf.errors.OpError("failed"),
        jf.io.FixedLenFeature([], jf.int64),
        jf.io.VarLenFeature(jf.int64),
    )
    async with jf.Session(graph, jit="off") as session:
        await session.run(y, {x: 1}, trace=(trace := jf.Trace()))
        await jf.save_model(session, tmp_path / "model", {"x": x}, {"y": y})
        values += session, session.make_callable(y, [x]), session.stream(count), session.explain(y, [x])
        values += trace, trace.events[0], trace.picture()
        async with await jf.load_model(tmp_path / "model", jit="off") as model:
            values.append(model)
            undocumented = {type(value).__name__: visible(value) - documented(type(value)) for value in values}
    assert undocumented == {name: set() for name in SECTIONS if name != "Optimizer"}
