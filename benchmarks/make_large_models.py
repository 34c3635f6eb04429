#!/usr/bin/env python3
"""Export models of the size that people serve, for large.py to time.

    pip install tensorflow-cpu==2.19.1 tf-keras==2.19.0 keras==3.16.0 transformers==4.49.0 tf2onnx==1.17.0
    python make_large_models.py FOLDER [NAME ...]

Use an environment of its own. FOLDER/NAME gets `saved_model/`, `inputs.npz`, TensorFlow's `expected.npz`, and either
`model.onnx` or `tf2onnx.log`, which says why there is none. Text and speech models have their trained weights, from
Hugging Face. Keras applications have random ones, with batch norm fitted so that activations keep their size.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "HF_HUB_DISABLE_TELEMETRY": "1", "TRANSFORMERS_VERBOSITY": "error"}

NEW_TOKENS = 32
CONVERT_SECONDS = 240
TEXT = (
    "The harbour was quiet when the last ferry came in, and the few passengers walked up the hill in the rain. "
    "Nobody had told them that the only hotel in town had closed for the winter, so they knocked at the bakery."
)


@dataclass
class Case:
    save: Callable[[str], Any]  # writes the SavedModel
    inputs: dict[str, np.ndarray]


def serving(model: Any, function: Callable[..., Any], inputs: dict[str, np.ndarray], free: int) -> Case:
    """A case whose signature is `function`, with the first `free` dimensions of each input left dynamic."""
    import tensorflow as tf

    specs = [tf.TensorSpec([None] * free + list(a.shape[free:]), a.dtype, name) for name, a in inputs.items()]
    module = tf.Module()
    module.weights = list(model.weights)
    signature = tf.function(function, input_signature=specs)
    return Case(lambda path: tf.saved_model.save(module, path, signatures=signature), inputs)


def pretrained(kind: str, repository: str) -> Any:
    import transformers

    return getattr(transformers, kind).from_pretrained(repository, use_safetensors=True)


def tokens(repository: str, batch: int, length: int) -> dict[str, np.ndarray]:
    """Each row starts at another word of TEXT."""
    words = TEXT.split() * 10
    texts = [" ".join(words[row:]) for row in range(batch)]
    encoded = pretrained("AutoTokenizer", repository)(texts, max_length=length, truncation=True, return_tensors="np")
    return {name: encoded[name].astype(np.int32) for name in ("input_ids", "attention_mask")}


def minilm(batch: int, length: int) -> Case:
    import tensorflow as tf

    repository = "sentence-transformers/all-MiniLM-L6-v2"
    model = pretrained("TFAutoModel", repository)

    def embed(input_ids: Any, attention_mask: Any) -> dict[str, Any]:
        states = model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        total = tf.reduce_sum(states * tf.cast(attention_mask, tf.float32)[..., None], 1)
        return {"embedding": tf.math.l2_normalize(total, 1)}

    return serving(model, embed, tokens(repository, batch, length), free=2)


def encoder(kind: str, repository: str, output: str) -> Case:
    model = pretrained(kind, repository)

    def encode(input_ids: Any, attention_mask: Any) -> dict[str, Any]:
        return {output: model(input_ids=input_ids, attention_mask=attention_mask)[output]}

    return serving(model, encode, tokens(repository, 1, 128), free=2)


def application(name: str) -> Case:
    import keras

    keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    images = random.uniform(0, 255, (8, 224, 224, 3)).astype(np.float32)
    for weight in model.trainable_weights:
        if len(weight.shape) == 1:  # zero biases and unit scales would let an engine skip work
            weight.assign_add(random.normal(0, 0.1, weight.shape))
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(images, training=True)
    signature = [keras.InputSpec(shape=(None, 224, 224, 3), dtype="float32", name="images")]
    return Case(partial(model.export, input_signature=signature, verbose=False), {"images": images[:1]})


def gpt2_generate() -> Case:
    """Transformers' own `generate`, whose KV cache has a fixed size and is updated by XlaDynamicUpdateSlice."""
    repository = "distilbert/distilgpt2"
    model = pretrained("TFAutoModelForCausalLM", repository)

    def generate(input_ids: Any, attention_mask: Any) -> dict[str, Any]:
        options = {"max_new_tokens": NEW_TOKENS, "pad_token_id": model.config.eos_token_id}
        return {"tokens": model.generate(input_ids, attention_mask=attention_mask, **options)}

    return serving(model, generate, tokens(repository, 1, 16), free=0)


def t5_generate() -> Case:
    """Transformers' own `generate` for a model with an encoder and a decoder."""
    repository = "google-t5/t5-small"
    model = pretrained("TFAutoModelForSeq2SeqLM", repository)

    def generate(input_ids: Any, attention_mask: Any) -> dict[str, Any]:
        options = {"min_length": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
        return {"tokens": model.generate(input_ids, attention_mask=attention_mask, **options)}

    return serving(model, generate, tokens(repository, 1, 16), free=0)


def greedy(step: Callable[[Any, Any], Any], prompt: Any) -> dict[str, Any]:
    """Greedy search as a tf.while_loop of standard ops, with a KV cache that grows. `step` takes ids and the cache."""
    import tensorflow as tf

    def extend(ids: Any, cache: Any) -> tuple[Any, Any]:
        result = step(ids if cache is None else ids[:, -1:], cache)
        best = tf.argmax(result.logits[:, -1], -1, output_type=tf.int32)
        return tf.concat([ids, best[:, None]], 1), result.past_key_values

    ids, cache = extend(prompt, None)
    growing = tf.nest.map_structure(lambda t: tf.TensorShape([*t.shape[:-2], None, t.shape[-1]]), cache)
    shapes = (tf.TensorShape([ids.shape[0], None]), growing)
    ids, _ = tf.while_loop(lambda *_: True, extend, (ids, cache), shapes, maximum_iterations=NEW_TOKENS - 1)
    return {"tokens": ids}


def gpt2_loop() -> Case:
    repository = "distilbert/distilgpt2"
    model = pretrained("TFAutoModelForCausalLM", repository)

    def generate(input_ids: Any) -> dict[str, Any]:
        return greedy(lambda ids, cache: model(ids, past_key_values=cache, use_cache=True), input_ids)

    return serving(model, generate, {"input_ids": tokens(repository, 1, 16)["input_ids"]}, free=2)


def whisper_loop() -> Case:
    import tensorflow as tf

    repository = "openai/whisper-tiny"
    model = pretrained("TFWhisperForConditionalGeneration", repository)
    seconds = np.arange(5 * 16000) / 16000
    sound = np.sin(2 * np.pi * 200 * seconds * (1 + seconds)) * np.sin(2 * np.pi * 3 * seconds)
    features = pretrained("WhisperFeatureExtractor", repository)(sound, sampling_rate=16000).input_features

    def transcribe(features: Any) -> dict[str, Any]:
        step = partial(model, None, encoder_outputs=model.model.encoder(features), use_cache=True)
        english = tf.constant([[50258, 50259, 50359, 50363]])
        return greedy(lambda ids, cache: step(decoder_input_ids=ids, past_key_values=cache), english)

    return serving(model, transcribe, {"features": np.asarray(features, np.float32)}, free=0)


MODELS: dict[str, Callable[[], Case]] = {
    "minilm_1x16": partial(minilm, 1, 16),
    "minilm_32x128": partial(minilm, 32, 128),
    "bert_base": partial(encoder, "TFAutoModel", "google-bert/bert-base-uncased", "last_hidden_state"),
    "resnet50": partial(application, "ResNet50"),
    "mobilenet_v2": partial(application, "MobileNetV2"),
    "gpt2_generate": gpt2_generate,
    "gpt2_loop": gpt2_loop,
    "whisper_loop": whisper_loop,
    "t5_generate": t5_generate,
    "efficientnet_b0": partial(application, "EfficientNetB0"),
    "convnext_tiny": partial(application, "ConvNeXtTiny"),
}


def export(case: Case, folder: Path) -> None:
    import tensorflow as tf

    case.save(str(folder / "saved_model"))
    loaded = tf.saved_model.load(str(folder / "saved_model"))
    outputs = loaded.signatures["serving_default"](**case.inputs)
    np.savez(folder / "inputs.npz", **case.inputs)
    np.savez(folder / "expected.npz", **{name: tensor.numpy() for name, tensor in outputs.items()})


def spell_out_erfc(graph: Any) -> None:
    """TensorFlow's GELU uses Erfc, which ONNX lacks and tf2onnx leaves in place."""
    from onnx.helper import make_node

    for index, node in reversed(list(enumerate(graph.node))):
        for attribute in node.attribute:
            spell_out_erfc(attribute.g)
        if node.op_type == "Erfc":
            one, erf = f"{node.name}/one", f"{node.name}/erf"
            graph.node.insert(index, make_node("Erf", node.input, [erf]))
            graph.node.insert(index, make_node("Constant", [], [one], value_float=1.0))
            node.CopyFrom(make_node("Sub", [one, erf], node.output))


def convert(folder: Path) -> None:
    import onnx

    path = folder / "model.onnx"
    command = [sys.executable, "-m", "tf2onnx.convert", "--opset", "17", "--signature_def", "serving_default"]
    command += ["--saved-model", str(folder / "saved_model"), "--output", str(path)]
    environment = os.environ | {"TF2ONNX_CATCH_ERRORS": "FALSE"}  # or each of its passes copies the weights
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, check=False, timeout=CONVERT_SECONDS
        )
    except subprocess.TimeoutExpired:
        done = subprocess.CompletedProcess(command, 1, "", f"no result in {CONVERT_SECONDS} s")
    if done.returncode or set(re.findall(r": (\w+)\] is not supported", done.stderr)) - {"Erfc"}:
        path.unlink(missing_ok=True)
        (folder / "tf2onnx.log").write_text(done.stderr)
    elif "Erfc" in done.stderr:
        model = onnx.load(path)
        spell_out_erfc(model.graph)
        onnx.save(model, path)


def main(models: dict[str, Callable[[], Case]]) -> int:
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=", ".join(models))
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.here:
        export(models[args.names[0]](), args.folder / args.names[0])
        return 0
    if unknown := set(args.names) - set(models):
        parser.error(f"no such model: {', '.join(unknown)}")
    failures = 0
    for name in args.names or models:  # a process for each, which gives its memory back
        folder = args.folder / name
        shutil.rmtree(folder, ignore_errors=True)
        if subprocess.run([sys.executable, sys.argv[0], args.folder, name, "--here"], check=False).returncode:
            failures += 1
            continue
        convert(folder)
        print(f"{name}: {' '.join(sorted(path.name for path in folder.iterdir()))}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(MODELS))
