"""Run TensorFlow dataflow graphs on a compiled executor under asyncio."""

# Each name is imported on first use, from where `__init__.pyi` says, so that a program loads only the parts it needs.
import ast as _ast
import importlib as _importlib
import pkgutil as _pkgutil

from jitflow.build import hints as _hints

_HOMES = {
    alias.asname or alias.name: (statement.module, alias.name)
    for statement in _ast.parse(_pkgutil.get_data(__name__, "__init__.pyi")).body
    if isinstance(statement, _ast.ImportFrom)
    for alias in statement.names
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise _hints.missing_attribute("module 'jitflow'", name, _hints.MODULE_HINTS)
    home, own_name = _HOMES[name]
    if home == __name__:
        return _importlib.import_module(f"{home}.{name}")
    return globals().setdefault(name, getattr(_importlib.import_module(home), own_name))


def __dir__() -> list[str]:
    return __all__
