"""Regenerate docs/api.md from the signatures and docstrings of the public names."""

import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import jitflow as jf
from jitflow.display import Picture
from jitflow.session.diagnostics.explanation import Explanation
from jitflow.session.diagnostics.trace import TraceEvent

PAGE = Path(__file__).resolve().parents[1] / "docs" / "api.md"

INTRODUCTION = """\
# API reference

Every public name, as reached from `import jitflow as jf`. What is not on this page is private, and may change.

- Where a function takes a tensor, it also takes a variable, an array, a number, or a nested list of those.
- Where it takes a dtype, it also takes NumPy's or a name such as `"float32"`.
- Nearly every function that adds an op takes `name=None`. Where that comes last, it is left out below.

`python tools/document_api.py` writes this page.
"""

# The sections for `jf` itself, each with the modules, or whole packages, that define its names.
TOPICS = {
    "Functions": "functions",
    "Running": "session model",
    "Graphs": "build.graph graph build.importing build.scoping formats",
    "Tensors and state": "build.tensor build.core build.variables build.tensor_array build.queues build.utilities",
    "Dtypes": "dtypes",
    "Inputs and constants": "build.sources",
    "Loops and conds": "build.control_flow build.functional",
    "User ops and gradients": "build.user_ops build.scalar_functions autodiff",
    "Elementwise maths": "build.maths build.transcendental build.logic",
    "Reductions and sorting": "build.reductions build.grouping",
    "Shapes and indices": "build.arrays build.gathering",
    "Collectives": "build.collectives",
}
FIRST = ("OpError", "Optimizer", "Session", "Tensor", "Variable")
GIVEN_BY_CALLS = (Explanation, Picture, TraceEvent)  # users meet these, but never name them
NOT_CONSTRUCTED = (
    *GIVEN_BY_CALLS,
    jf.DType,
    jf.Function,
    jf.GraphCallable,
    jf.Model,
    jf.Node,
    jf.Stream,
    jf.Tensor,
    jf.train.Optimizer,
)

# The attributes that are only listed. Every other member is described by its docstring.
PLAIN_ATTRIBUTES = {
    jf.DType: "name is_floating is_integer is_complex kind itemsize code",
    jf.Graph: "edges",
    jf.Node: "name op attrs device inputs control_inputs outputs in_edges out_edges in_nodes out_nodes",
    jf.Variable: "dtype graph handle",
    jf.TensorArray: "dtype dynamic_size graph handle flow",
    jf.FIFOQueue: "dtypes shapes names graph handle",
    jf.errors.OpError: "message node",
    jf.lookup.StaticHashTable: "key_dtype value_dtype initializer graph handle",
    jf.train.SGD: "learning_rate momentum nesterov name",
    jf.train.Adam: "learning_rate beta_1 beta_2 epsilon name",
    Picture: "svg",
}


def names_text(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def paragraph(text: str) -> str:
    return textwrap.fill(text, 120, break_on_hyphens=False) + "\n"


def call_text(name: str, function: object) -> str:
    declared = inspect.signature(function).parameters.values()
    parameters = [each for each in declared if each.name != "self" and not each.name.startswith("_")]
    if parameters and parameters[-1].name == "name" and parameters[-1].default is None:
        parameters.pop()
    bare = inspect.Signature([each.replace(annotation=each.empty, default=shown(each.default)) for each in parameters])
    return f"{'await ' * inspect.iscoroutinefunction(function)}{name}{bare}".replace("Ellipsis", "...")


def shown(default: object) -> object:
    """A sentinel's or a function's repr would hold its address."""
    return ... if " at 0x" in repr(default) else default


def description(value: object) -> str:
    text = inspect.getdoc(value)
    if not text or (isinstance(value, type) and text.startswith(f"{value.__name__}(")):
        raise ValueError(f"{value!r} is public, so it needs a docstring")
    return text


def item(title: str, value: object) -> str:
    text = description(value)
    line = f"- **`{title}`**: {text}"
    return line if len(line) <= 120 and "\n" not in line else f"- **`{title}`**:\n{textwrap.indent(text, '  ')}"


def members(cls: type) -> Iterator[tuple[str, object]]:
    left_out = {*PLAIN_ATTRIBUTES.get(cls, "").split(), *getattr(cls, "_fields", ())}
    own_classes = [base for base in cls.__mro__ if base.__module__.startswith("jitflow")]
    if cls.__base__ is jf.train.Optimizer:  # which has a section of its own
        own_classes = [cls]
    for name in dict.fromkeys(name for base in own_classes for name in vars(base)):
        if not name.startswith("_") and name not in left_out and inspect.getdoc(member := getattr(cls, name)):
            yield name, member


def class_section(name: str, cls: type) -> Iterator[str]:
    yield f"\n### `{name}`\n"
    if cls not in NOT_CONSTRUCTED:
        yield f"**`{call_text(name, cls)}`**\n"
    yield description(cls) + "\n"
    if attributes := PLAIN_ATTRIBUTES.get(cls, "").split() or getattr(cls, "_fields", ()):
        yield paragraph(f"Attributes: {names_text(attributes)}.")
    for member_name, member in members(cls):
        yield item(call_text(f".{member_name}", member) if callable(member) else f".{member_name}", member)


def entries(names: dict[str, object], described: dict[int, str]) -> Iterator[str]:
    """Each value is described once. `described` holds the names of those that have been, by their ids."""
    others: list[str] = []
    classes: list[str] = []
    for name, value in names.items():
        if not callable(value):
            others.append(name)
        elif id(value) in described:
            yield f"- **`{name}`** is `{described[id(value)]}`."
        elif isinstance(value, type) and issubclass(value, Exception) and value.__bases__ != (Exception,):
            yield item(name, value)
        elif isinstance(value, type):
            classes += class_section(name, value)
        else:
            yield item(call_text(name, value), value)
        described.setdefault(id(value), name)
    if others:
        yield "\n" + paragraph(f"Constants: {names_text(others)}.")
    yield from classes


def public(module: ModuleType) -> dict[str, object]:
    """The most used classes come first, and a function comes before its other names."""
    prefix = module.__name__.replace("jitflow", "jf")
    values = {name: getattr(module, name) for name in module.__all__}
    ordered = sorted(values, key=lambda name: (name not in FIRST, getattr(values[name], "__name__", name) != name))
    return {f"{prefix}.{name}": values[name] for name in ordered}


def topic_of(value: object) -> str | None:
    """None for what no topic has. Most of that is described under a namespace."""
    home = getattr(value, "__module__", "") + "."
    homes = {f"jitflow.{module}.": topic for topic, modules in TOPICS.items() for module in modules.split()}
    return next((topic for start, topic in homes.items() if home.startswith(start)), None)


def namespace_section(module: ModuleType, described: dict[int, str]) -> Iterator[str]:
    yield description(module).partition("\n")[0] + "\n"
    if module is jf.raw_ops:
        yield paragraph(
            "[Ops](ops.md) lists them. An op with no output gives its node, and one with several gives a named tuple. "
            "An editor, or `help(jf.raw_ops.Tile)`, shows each one's inputs and attrs."
        )
        return
    names = public(module)
    short = {name: name.rpartition(".")[2] for name in names}
    shared = [name for name in names if described.get(id(names[name])) == f"jf.{short[name]}"]
    if shared:
        yield paragraph(f"The same as in `jf`: {names_text([short[name] for name in shared])}.")
    yield from entries({name: value for name, value in names.items() if name not in shared}, described)


def sections() -> dict[str, list[str]]:
    names, described = public(jf), {}
    modules = {name: names.pop(name) for name in list(names) if isinstance(names[name], ModuleType)}
    topics = {name: topic_of(value) for name, value in names.items()}
    found = {topic: [*entries({n: names[n] for n in names if topics[n] == topic}, described)] for topic in TOPICS}
    found |= {name: [*namespace_section(module, described)] for name, module in modules.items()}
    found["Other names"] = [*entries({name: names[name] for name in names if not topics[name]}, described)]
    found["What calls give"] = [line for cls in GIVEN_BY_CALLS for line in class_section(cls.__name__, cls)]
    return found


def page() -> str:
    found = sections()
    links = [f"[{title}](#{title.lower().replace('.', '').replace(' ', '-')})" for title in found]
    lines = [INTRODUCTION, " |\n".join(links)]
    for title, section in found.items():
        lines += [f"\n## {title}\n", *section]
    return "\n".join(lines).replace("\n\n\n", "\n\n").rstrip() + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
