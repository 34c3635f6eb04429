"""Show the cache of compiled code, or clear it.

JITFLOW_CACHE_DIR says where it is, and JITFLOW_CACHE_MB how large it may grow. It is always safe to clear.
"""

from __future__ import annotations

import argparse

from jitflow.native import cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["info", "clear"], default="info", help="default: info")
    parser.add_argument("--clear", action="store_true", help="the same as `clear`")


def main(arguments: argparse.Namespace) -> None:
    if arguments.clear or arguments.action == "clear":
        count = len(cache.entries())
        cache.evict(0)
        print(f"removed {count} entries from {cache.folder()}")
    else:
        print(summary())


def summary() -> str:
    entries = cache.entries()
    megabytes = sum(entry.size for entry in entries) / 2**20
    return f"{cache.folder()}: {len(entries)} entries, {megabytes:.2f} MB of at most {cache.size_limit() >> 20} MB"
