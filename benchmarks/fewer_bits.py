#!/usr/bin/env python3
"""Time models in fewer bits: `weights=` against float32, and a `mixed_float16` Keras model against TensorFlow.

python fewer_bits.py FOLDER

make_large_models.py writes FOLDER. The forms take turns, and each time is the best of five rounds' medians. The cosine
is the mean over the rows of the first output, against TensorFlow's answer in float32.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jitflow as jf

MODELS = ("minilm_1x16", "minilm_32x128", "bert_base")
FORMS = ("float32", "bfloat16", "int8")


def milliseconds(calls: dict[str, Callable[[], Any]]) -> dict[str, float]:
    rounds = [
        {name: statistics.median(timeit.repeat(call, number=1, repeat=7)) for name, call in calls.items()}
        for _ in range(5)
    ]
    return {name: 1e3 * min(times[name] for times in rounds) for name in calls}


def warm_call(path: Path | str, inputs: dict[str, np.ndarray], **options: Any) -> Callable[[], Any]:
    model = jf.load_model_sync(path, jit="fused", **options)
    call = partial(model.call_sync, **inputs)
    call()
    return call


def mean_cosine(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.mean((a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)))


def narrow_weights(folder: Path) -> None:
    inputs, (output, expected) = (
        dict(np.load(folder / "inputs.npz")),
        next(iter(np.load(folder / "expected.npz").items())),
    )
    calls = {form: warm_call(folder / "saved_model", inputs, weights=form) for form in FORMS}
    times = milliseconds(calls)
    for form, time in times.items():
        cosine = mean_cosine(calls[form]()[output], expected)
        print(f"{folder.name:15} {form:9} {time:8.2f} ms {times['float32'] / time:5.2f} x  cosine {cosine:.4f}")


def mixed_float16() -> None:
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    keras.mixed_precision.set_global_policy("mixed_float16")
    images = np.random.default_rng(0).uniform(-1, 1, (1, 224, 224, 3)).astype(np.float32)
    signature = [keras.InputSpec(shape=(None, 224, 224, 3), dtype="float32", name="images")]
    with tempfile.TemporaryDirectory() as path:
        keras.applications.MobileNetV2(weights=None).export(path, input_signature=signature, verbose=False)
        theirs = tf.saved_model.load(path)
        tensorflow = partial(theirs.signatures["serving_default"], images=tf.constant(images))
        times = milliseconds({"tensorflow": tensorflow, "jitflow": warm_call(path, {"images": images})})
    print("MobileNetV2 in mixed_float16:", ", ".join(f"{name} {time:.2f} ms" for name, time in times.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    root = parser.parse_args().folder
    for name in MODELS:
        narrow_weights(root / name)
    mixed_float16()
