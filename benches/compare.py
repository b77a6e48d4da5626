"""Times frozen networks in tfgraph, TensorFlow and, if it is installed, OpenVINO, and prints a Markdown table.

    cargo build --release
    pip install tensorflow openvino
    python benches/compare.py [--threads N] [--rounds N] [MODEL...]

Weights are random, which costs the same as trained ones. Engines take turns, and each gets its best round's median.
It needs Linux, for the peak memory.
"""

import argparse
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras  # type: ignore
import numpy as np
import tensorflow as tf  # type: ignore
from engines import ENGINES, INPUT, Array, Step
from tensorflow.python.framework import convert_to_constants  # type: ignore


def encoder() -> Any:
    """Four transformer layers of width 256 over 128 tokens."""
    layers = keras.layers
    x = tokens = keras.Input((128, 256))
    for _ in range(4):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 64)(x, x))
        x = layers.LayerNormalization()(
            x + layers.Dense(256)(layers.Dense(1024, "gelu")(x))
        )
    return keras.Model(tokens, x)


def perceptron() -> Any:
    hidden = [keras.layers.Dense(width, "relu") for width in (1024, 1024, 512)]
    return keras.Sequential([keras.Input((784,)), *hidden, keras.layers.Dense(10)])


def recurrent() -> Any:
    """Two LSTM layers of 128 units over 100 frames."""
    layers = [keras.layers.LSTM(128, return_sequences=True) for _ in range(2)]
    return keras.Sequential([keras.Input((100, 64)), *layers, keras.layers.Dense(16)])


# Each model with its batch size.
MODELS: dict[str, tuple[Callable[[], Any], int]] = {
    "ResNet-50": (lambda: keras.applications.ResNet50(weights=None), 1),
    "Inception-v3": (lambda: keras.applications.InceptionV3(weights=None), 1),
    "MobileNetV2": (lambda: keras.applications.MobileNetV2(weights=None), 1),
    "EfficientNet-B0": (lambda: keras.applications.EfficientNetB0(weights=None), 1),
    "Transformer": (encoder, 1),
    "LSTM": (recurrent, 1),
    "MLP": (perceptron, 256),
}


def freeze(model: Any, shape: tuple[int, ...]) -> bytes:
    serve = tf.function(lambda x: model(x, training=False), autograph=False)
    frozen = convert_to_constants.convert_variables_to_constants_v2(
        serve.get_concrete_function(tf.TensorSpec(shape, name=INPUT)), lower_control_flow=False
    )
    return bytes(frozen.graph.as_graph_def().SerializeToString())


def median_ms(step: Step) -> float:
    # The last engine's threads may still be spinning.
    time.sleep(0.05)
    samples: list[float] = []
    while len(samples) < 5 or sum(samples) < 0.25:
        start = time.perf_counter()
        step()
        samples.append(time.perf_counter() - start)
    return 1e3 * statistics.median(samples)


def first_result(engine: str, encoded: bytes, x: Array, threads: int) -> list[float]:
    """The milliseconds to the first result and the peak MiB, in a process of the engine's own."""
    with tempfile.TemporaryDirectory() as folder:
        graph, values = Path(folder, "graph.pb"), Path(folder, "input.npy")
        graph.write_bytes(encoded)
        np.save(values, x)
        script = Path(__file__).with_name("engines.py")
        command = [sys.executable, *map(str, (script, engine, graph, values, threads))]
        return [float(figure) for figure in subprocess.check_output(command).split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    engines = [name for name in ENGINES if name != "OpenVINO" or importlib.util.find_spec("openvino")]
    print(f"Each cell is {' / '.join(engines)}.\n")
    print("| Model | Step, ms | First result, ms | Peak memory, MiB |\n|---|--:|--:|--:|")
    for name in arguments.models or MODELS:
        make, batch = MODELS[name]
        model = make()
        x = np.random.default_rng(0).standard_normal((batch, *model.input_shape[1:]), np.float32)
        encoded = freeze(model, x.shape)
        steps = [ENGINES[engine](encoded, x, arguments.threads) for engine in engines]
        results = [step().ravel() for step in steps]
        for result in results:
            np.testing.assert_allclose(result, results[1], rtol=1e-2, atol=1e-4)
        best = np.min([[median_ms(step) for step in steps] for _ in range(arguments.rounds)], axis=0)
        firsts, peaks = zip(*(first_result(engine, encoded, x, arguments.threads) for engine in engines))
        columns = [(best, ".1f"), (firsts, ".0f"), (peaks, ".0f")]
        cells = [" / ".join(format(figure, digits) for figure in figures) for figures, digits in columns]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
