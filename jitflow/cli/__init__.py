"""The `jitflow` command. Each subcommand is a module with `add_arguments(parser)` and `main(arguments)`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from jitflow.errors import OpError

_SUBCOMMANDS = ("show", "run", "compile", "cache")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="jitflow", description="Run TensorFlow models without TensorFlow.")
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show jitflow's version and exit")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _SUBCOMMANDS:
        module = import_module(f"jitflow.cli.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        subparser = subparsers.add_parser(
            name, help=summary, description=module.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        module.add_arguments(subparser)
        subparser.set_defaults(main=module.main)
    words = list(sys.argv[1:] if argv is None else argv)
    # Only a parser without subcommands lets positional arguments follow options.
    chosen = subparsers.choices.get(words[0]) if words else None
    arguments = chosen.parse_intermixed_args(words[1:]) if chosen else parser.parse_args(words)
    try:
        arguments.main(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail too
    except (OpError, OSError) as error:
        print(f"jitflow: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(f"jitflow {version('jitflow')}")
        parser.exit()
