"""Each op type as a function of its inputs and attrs by name: `raw_ops.Tile(input=x, multiples=[2])`.

The functions are made from the ops' definitions on first use. `raw_ops.pyi` describes them to editors.
"""

import typing as _typing

from jitflow.build import raw as _raw
from jitflow.ops import registry as _registry


def __dir__() -> list[str]:
    return sorted(name for name in _registry.all_ops() if name.isidentifier() and not name.startswith("_"))


def __getattr__(name: str) -> _typing.Any:
    if name == "__all__":
        return __dir__()
    definition = _registry.find_op(name) if name.isidentifier() and not name.startswith("_") else None
    if definition is None:
        raise AttributeError(f"jitflow has no op of type {name}")
    return globals().setdefault(name, _raw.raw_builder(definition))
