"""Show the cache of compiled code, or clear it.

JITFLOW_CACHE_DIR says where it is, and JITFLOW_CACHE_MB how large it may grow. It is always safe to clear.
"""

from __future__ import annotations

import argparse
import json

from jitflow.native import cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["info", "clear"], default="info", help="default: info")
    parser.add_argument("--clear", action="store_true", help="the same as `clear`")


def main(arguments: argparse.Namespace) -> None:
    if arguments.clear or arguments.action == "clear":
        count, folder = len(cache.entries()), str(cache.folder())
        cache.evict(0)
        print(
            json.dumps({"folder": folder, "removed": count})
            if arguments.json
            else f"removed {count} entries from {folder}"
        )
    else:
        report(arguments.json)


def report(as_json: bool) -> None:
    folder, entries, limit = str(cache.folder()), cache.entries(), cache.size_limit()
    size = sum(entry.size for entry in entries)
    if as_json:
        print(json.dumps({"folder": folder, "entries": len(entries), "bytes": size, "limit_bytes": limit}))
    else:
        print(f"{folder}: {len(entries)} entries, {size / 2**20:.2f} MB of at most {limit >> 20} MB")
