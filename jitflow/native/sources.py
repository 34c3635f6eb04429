"""Which of the package's files a piece of machine code was made from, so that a changed file makes it stale."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

PACKAGE = Path(__file__).resolve().parents[1]
_REGISTRY = "ops/registry.py"  # imports the rest of its folder without naming it
# Parsing the files would take longer than most units take to compile.
_FOR_TYPE_CHECKERS = re.compile(r"^( *)if TYPE_CHECKING:\n(?:\1 .*\n|\n)*", re.MULTILINE)
_IMPORT = re.compile(r"^ *(?:from ([\w.]+) )?import (\([^)]*|.*)", re.MULTILINE)
_NAME = re.compile(r"[\w.]+")


class Code(NamedTuple):
    image: bytes  # an object file
    sources: dict[str, str]  # the digests of the files that it was made from


@cache
def digest(path: str) -> str:
    """Return the digest of a file, given relative to the package, or an empty string if it is gone."""
    try:
        return hashlib.sha256((PACKAGE / path).read_bytes()).hexdigest()[:24]
    except OSError:
        return ""


def digests_behind(*modules: str) -> dict[str, str]:
    """Return the digest of each of the package's files that these modules import, however indirectly."""
    found: set[str] = set()
    waiting = [path for module in modules for path in _file_of(module)]
    while waiting:
        path = waiting.pop()
        if path not in found:
            found.add(path)
            waiting += _imports(path)
    return {path: digest(path) for path in sorted(found)}


@cache
def _file_of(module: str) -> list[str]:
    package, _, rest = module.partition(".")
    paths = [rest.replace(".", "/") + suffix for suffix in (".py", "/__init__.py")]
    return [path for path in paths if package == PACKAGE.name and rest and (PACKAGE / path).is_file()]


@cache
def _imports(path: str) -> list[str]:
    if path == _REGISTRY:
        return [file.relative_to(PACKAGE).as_posix() for file in (PACKAGE / path).parent.rglob("*.py")]
    return [file for module in _imported((PACKAGE / path).read_text("utf-8")) for file in _file_of(module)]


def _imported(text: str) -> Iterator[str]:
    """Yield each name that may be a module which this source imports."""
    for package, names in _IMPORT.findall(_FOR_TYPE_CHECKERS.sub("", text)):
        yield package
        yield from (f"{package}.{name}" if package else name for name in _NAME.findall(names))
