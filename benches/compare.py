"""Times frozen networks in tfgraph, TensorFlow and, if it is installed, OpenVINO, and prints a Markdown table.

    cargo build --release
    pip install tensorflow openvino
    python benches/compare.py [--threads N] [--rounds N] [MODEL...]

Weights are random, which costs the same as trained ones. Engines take turns, and each gets its best round's median.
"""

import argparse
import ctypes
import importlib.util
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras  # type: ignore
import numpy as np
import tensorflow as tf  # type: ignore
from numpy.typing import NDArray
from tensorflow.python.framework import convert_to_constants  # type: ignore

Array = NDArray[np.float32]
Step = Callable[[], Array]
LIBRARY = (
    Path(__file__).parents[1]
    / "target/release"
    / f"libtfgraph.{'dylib' if sys.platform == 'darwin' else 'so'}"
)
INPUT, OUTPUT = "input", "Identity"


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


# Each model with its batch size.
MODELS: dict[str, tuple[Callable[[], Any], int]] = {
    "ResNet-50": (lambda: keras.applications.ResNet50(weights=None), 1),
    "Inception-v3": (lambda: keras.applications.InceptionV3(weights=None), 1),
    "MobileNetV2": (lambda: keras.applications.MobileNetV2(weights=None), 1),
    "EfficientNet-B0": (lambda: keras.applications.EfficientNetB0(weights=None), 1),
    "Transformer": (encoder, 1),
    "MLP": (perceptron, 256),
}


def freeze(model: Any, shape: tuple[int, ...]) -> bytes:
    serve = tf.function(lambda x: model(x, training=False), autograph=False)
    frozen = convert_to_constants.convert_variables_to_constants_v2(
        serve.get_concrete_function(tf.TensorSpec(shape, name=INPUT))
    )
    return bytes(frozen.graph.as_graph_def().SerializeToString())


def config(threads: int) -> Any:
    return tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=threads, inter_op_parallelism_threads=threads
    )


def tensorflow(encoded: bytes, x: Array, threads: int) -> Step:
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(encoded), name="")
    run = tf.compat.v1.Session(graph=graph, config=config(threads)).make_callable(
        f"{OUTPUT}:0", [f"{INPUT}:0"]
    )
    return lambda: np.asarray(run(x))


def openvino(encoded: bytes, x: Array, threads: int) -> Step:
    import openvino as ov  # type: ignore

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
    }
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "graph.pb")).write_bytes(encoded)
        request = ov.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda: np.asarray(request.infer([x], share_inputs=True)[0])


class Port(ctypes.Structure):
    """The C API's TF_Output."""

    _fields_ = (("operation", ctypes.c_void_p), ("index", ctypes.c_int))


def tfgraph(encoded: bytes, x: Array, threads: int) -> Step:
    # Deep binding keeps the library's calls to its own TF_ functions away from TensorFlow's.
    library = ctypes.CDLL(str(LIBRARY), getattr(os, "RTLD_DEEPBIND", 0))

    def call(name: str, *arguments: Any) -> ctypes.c_void_p:
        function = getattr(library, f"TF_{name}")
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*arguments))

    def checked(name: str, *arguments: Any) -> ctypes.c_void_p:
        result = call(name, *arguments, status)
        if library.TF_GetCode(status):
            raise SystemExit(ctypes.string_at(call("Message", status)).decode())
        return result

    size = ctypes.c_size_t
    status, graph, options = (
        call("NewStatus"),
        call("NewGraph"),
        call("NewSessionOptions"),
    )
    buffer = call("NewBufferFromString", encoded, size(len(encoded)))
    checked("GraphImportGraphDef", graph, buffer, call("NewImportGraphDefOptions"))
    settings = config(threads).SerializeToString()
    checked("SetConfig", options, settings, size(len(settings)))
    session = checked("NewSession", graph, options)
    feed, fetch = (
        ctypes.pointer(Port(call("GraphOperationByName", graph, name.encode()), 0))
        for name in (INPUT, OUTPUT)
    )
    value = call(
        "AllocateTensor", 1, (ctypes.c_int64 * x.ndim)(*x.shape), x.ndim, size(x.nbytes)
    )
    ctypes.memmove(call("TensorData", value), x.tobytes(), x.nbytes)

    def step() -> Array:
        result = ctypes.c_void_p()
        checked(
            "SessionRun",
            session,
            None,
            feed,
            ctypes.byref(value),
            1,
            fetch,
            ctypes.byref(result),
            1,
            None,
            0,
            None,
        )
        data = ctypes.string_at(
            call("TensorData", result), library.TF_TensorByteSize(result)
        )
        library.TF_DeleteTensor(result)
        return np.frombuffer(data, np.float32)

    return step


def median_ms(step: Step) -> float:
    # The last engine's threads may still be spinning.
    time.sleep(0.05)
    samples: list[float] = []
    while len(samples) < 5 or sum(samples) < 0.25:
        start = time.perf_counter()
        step()
        samples.append(time.perf_counter() - start)
    return 1e3 * statistics.median(samples)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    engines = {"tfgraph": tfgraph, "TensorFlow": tensorflow}
    if importlib.util.find_spec("openvino"):
        engines["OpenVINO"] = openvino
    print(f"| Step, ms | {' | '.join(engines)} |\n|---{'|--:' * len(engines)}|")
    for name in arguments.models or MODELS:
        make, batch = MODELS[name]
        model = make()
        x = np.random.default_rng(0).standard_normal(
            (batch, *model.input_shape[1:]), np.float32
        )
        encoded = freeze(model, x.shape)
        steps = [prepare(encoded, x, arguments.threads) for prepare in engines.values()]
        results = [step().ravel() for step in steps]
        for result in results:
            np.testing.assert_allclose(result, results[1], rtol=1e-2, atol=1e-4)
        rounds = [[median_ms(step) for step in steps] for _ in range(arguments.rounds)]
        print(
            f"| {name} | {' | '.join(f'{best:.1f}' for best in np.min(rounds, axis=0))} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
