"""Regenerate jitflow/protos/descriptors.binpb, or write it to the path given. Needs grpcio-tools."""

import sys
from pathlib import Path

from grpc_tools import protoc

FOLDER = Path(__file__).resolve().parents[1] / "jitflow" / "protos"

if __name__ == "__main__":
    target = sys.argv[1] if len(sys.argv) > 1 else FOLDER / "descriptors.binpb"
    sources = sorted(path.name for path in FOLDER.glob("*.proto"))
    sys.exit(protoc.main(["protoc", f"-I{FOLDER}", "--include_imports", f"--descriptor_set_out={target}", *sources]))
