"""The `jitflow` command. Each subcommand is a module with `add_arguments(parser)` and `main(arguments)`."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from jitflow import __version__
from jitflow.display import printable
from jitflow.errors import OpError

_SUBCOMMANDS = ("show", "run", "serve", "compile", "cache")
_EXAMPLES = """examples:
  jitflow show export/classifier
  jitflow run export/classifier images=batch.npy -o scores.npz
  jitflow serve export/classifier

`jitflow COMMAND --help` says more. The exit status is 1 after an error, and 2 if the arguments are wrong."""


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = _parse(list(sys.argv[1:] if argv is None else argv))
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain(f"warning: {message}")
            arguments.main(arguments)
        print(end="", flush=True)  # unlike sys.stdout.flush(), it works with no standard output
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail too
    except OSError as error:
        _complain(str(error) if error.filename is None else f"{error.filename}: {error.strerror}")
        return 1
    except (OpError, MemoryError) as error:
        _complain(str(error) or "out of memory")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parse(words: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="jitflow", description="Run TensorFlow models without TensorFlow.", epilog=_EXAMPLES)
    parser.add_argument("--version", action="version", version=f"jitflow {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _SUBCOMMANDS:
        module = import_module(f"jitflow.cli.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        subparser = subparsers.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(subparser)
        subparser.add_argument("--json", action="store_true", help="print JSON, for programs")
        subparser.set_defaults(main=module.main)
    # Only a parser without subcommands lets positional arguments follow options.
    chosen = subparsers.choices.get(words[0]) if words else None
    if not chosen:
        return parser.parse_args(words or ["--help"])
    arguments, unknown = chosen.parse_known_intermixed_args(words[1:])
    if flags := [word.partition("=")[0] for word in unknown if word.startswith("--")]:
        chosen.error(f"{words[0]} does not take {', '.join(flags)}")
    if unknown:
        chosen.error(f"unrecognized arguments: {' '.join(unknown)}")
    return arguments


def _complain(message: str) -> None:
    print(f"jitflow: {printable(' '.join(message.split()))}", file=sys.stderr)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        _complain(f"{message}; see `{self.prog} --help`")
        self.exit(2)
