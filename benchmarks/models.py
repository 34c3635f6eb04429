"""Time public trained models on jitflow and TensorFlow: a run, start-up and peak memory.

    pip install tensorflow-cpu
    python benchmarks/models.py FOLDER [NAME ...] [--jit unfused] [--json FILE]

FOLDER has a sub-folder for each model; benchmarks/README.md says where the models come from and what goes beside them.
Start-up is from launching Python to the first answer, which must be TensorFlow's. jitflow starts once with an empty
cache ("cold") and then with the cache that this left ("warm").
"""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from compare import awaitable, median_seconds

MODELS = [
    "basic_pitch", "cifar_checkpoint_train", "espcn_upscale", "fsrcnn_checkpoint", "guesslang",
    "keras_bilstm_segmenter", "kws_crnn", "kws_dnn_from_wav", "kws_ds_cnn", "kws_lstm", "mnist_unrolled_lstm",
    "mtcnn_faces", "seq2seq_greedy_train", "taxi_wide_and_deep", "text_saved_model_train", "thai_word_segmenter",
    "transformer_encoder", "unity_policy", "wake_word_dilated",
]  # fmt: skip


def on_tensorflow(folder: Path, case: dict[str, Any], fetches: list[str], feeds: dict[str, np.ndarray]) -> Any:
    import tensorflow as tf
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    v1 = tf.compat.v1
    session = v1.Session(graph=tf.Graph(), config=v1.ConfigProto(allow_soft_placement=True))
    with session.graph.as_default():
        if "graph" in case:
            tf.import_graph_def(v1.GraphDef.FromString((folder / case["graph"]).read_bytes()), name="")
        elif (path := folder / case["model"]).is_dir():
            v1.saved_model.loader.load(session, case.get("options", {}).get("tags", ["serve"]), str(path))
        else:
            v1.train.import_meta_graph(f"{path}.meta", clear_devices=True).restore(session, str(path))
    function = session._make_callable_from_options(CallableOptions(feed=list(feeds), fetch=fetches))
    return awaitable(lambda: function(*feeds.values()))


async def open_session(folder: Path, case: dict[str, Any], jit: str) -> Any:
    import jitflow as jf

    options = case.get("options", {}) | {"jit": jit}
    if "graph" in case:
        return jf.Session(jf.read_graph_def(folder / case["graph"]), **options)
    return (await jf.load_model(folder / case["model"], **options)).session


async def measure_here(engine: str, folder: Path, launched: float, answers: Path) -> dict[str, float]:
    """Time one engine in this process, and save its first answers. `engine` is "tensorflow" or a `jit` mode."""
    case = json.loads((folder / "case.json").read_text())
    step, data = case["steps"][0], np.load(folder / "data.npz")
    feeds = {name: data[key] for name, key in step["feeds"].items()}
    if engine == "tensorflow":
        run = on_tensorflow(folder, case, step["fetches"], feeds)
    else:
        function = (await open_session(folder, case, engine)).make_callable(step["fetches"], list(feeds))
        run = lambda: function(*feeds.values())  # noqa: E731
    results = await run()
    start = time.time() - launched
    np.savez(answers, *results)
    if engine != "tensorflow":
        await function.warm_up(*feeds.values())
    seconds = min([await median_seconds(run, 0.2) for _ in range(3)])
    return {"run": seconds, "start": start, "mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def measure(engine: str, folder: Path, scratch: Path) -> dict[str, float]:
    command = [
        sys.executable,
        __file__,
        "--here",
        engine,
        str(folder),
        str(time.time()),
        str(scratch / f"{engine}.npz"),
    ]
    environment = os.environ | {"JITFLOW_CACHE_DIR": str(scratch / "cache"), "TF_CPP_MIN_LOG_LEVEL": "3"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600, check=False)
    if done.returncode:
        raise RuntimeError(f"{engine}: {(done.stderr.splitlines() or [done.returncode])[-1]}")
    return json.loads(done.stdout.splitlines()[-1])


def check_answers(folder: Path, ours: Path, theirs: Path) -> None:
    step = json.loads((folder / "case.json").read_text())["steps"][0]
    with np.load(ours, allow_pickle=True) as got, np.load(theirs, allow_pickle=True) as expected:
        for name, a, b in zip(step["fetches"], got.values(), expected.values(), strict=True):
            if b.dtype.kind in "fc":
                np.testing.assert_allclose(
                    a, b, step.get("rtol", 1e-5), step.get("atol", 1e-6), err_msg=name, strict=True
                )
            else:
                np.testing.assert_array_equal(a, b, err_msg=name, strict=True)


def measure_both(folder: Path, jit: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        cold, peer, warm = (measure(engine, folder, Path(scratch)) for engine in (jit, "tensorflow", jit))
        check_answers(folder, Path(scratch, f"{jit}.npz"), Path(scratch, "tensorflow.npz"))
    return {
        "tf us": peer["run"] * 1e6,
        "jitflow us": warm["run"] * 1e6,
        "x run": peer["run"] / warm["run"],
        "tf start s": peer["start"],
        "x cold start": peer["start"] / cold["start"],
        "x warm start": peer["start"] / warm["start"],
        "tf MB": peer["mb"],
        "x memory": peer["mb"] / warm["mb"],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--jit", default="auto")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    args = parser.parse_args()
    names = args.names or MODELS
    rows: dict[str, dict[str, float]] = {}
    for name in names:
        try:
            row = measure_both(args.folder / name, args.jit)
        except (AssertionError, RuntimeError, subprocess.TimeoutExpired) as error:
            print(f"{name:<28}FAIL {error}"[:240], flush=True)
            continue
        if not rows:
            print(f"{'(x: times better)':<28}" + "".join(f"{column:>13}" for column in row))
        rows[name] = row
        print(f"{name:<28}" + "".join(f"{value:>13,.2f}" for value in row.values()), flush=True)
    means = (statistics.geometric_mean(column) for column in zip(*(row.values() for row in rows.values()), strict=True))
    print(f"{'geometric mean':<28}" + "".join(f"{value:>13,.2f}" for value in means))
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))
    return int(len(rows) < len(names))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        print(
            json.dumps(asyncio.run(measure_here(sys.argv[2], Path(sys.argv[3]), float(sys.argv[4]), Path(sys.argv[5]))))
        )
    else:
        sys.exit(main())
