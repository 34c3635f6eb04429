"""Which of the package's files a piece of machine code was made from, so that a changed file makes it stale."""

from __future__ import annotations

import ast
import hashlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
_REGISTRY = "ops/registry.py"  # imports the rest of its folder without naming it


@cache
def digest(path: str) -> str:
    """Of a file, given relative to the package; empty if it is gone."""
    try:
        return hashlib.sha256((PACKAGE / path).read_bytes()).hexdigest()[:24]
    except OSError:
        return ""


def digests_behind(*modules: str) -> dict[str, str]:
    """The digest of each of the package's files that these modules import, however indirectly."""
    found: set[str] = set()
    waiting = [path for module in modules for path in _file_of(module)]
    while waiting:
        path = waiting.pop()
        if path not in found:
            found.add(path)
            waiting += _imports(path)
    return {path: digest(path) for path in sorted(found)}


def _file_of(module: str) -> list[str]:
    package, _, rest = module.partition(".")
    paths = [rest.replace(".", "/") + suffix for suffix in (".py", "/__init__.py")]
    return [path for path in paths if package == PACKAGE.name and rest and (PACKAGE / path).is_file()]


@cache
def _imports(path: str) -> list[str]:
    if path == _REGISTRY:
        return [file.relative_to(PACKAGE).as_posix() for file in (PACKAGE / path).parent.rglob("*.py")]
    return [file for module in _imported(ast.parse((PACKAGE / path).read_bytes())) for file in _file_of(module)]


def _imported(statement: ast.AST) -> Iterator[str]:
    if isinstance(statement, ast.Import):
        yield from (alias.name for alias in statement.names)
    elif isinstance(statement, ast.ImportFrom):
        yield statement.module or ""
        yield from (f"{statement.module}.{alias.name}" for alias in statement.names)
    elif not (isinstance(statement, ast.If) and ast.unparse(statement.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(statement):
            if not isinstance(child, ast.expr):
                yield from _imported(child)
