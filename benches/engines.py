"""The engines that compare.py times. Each turns a frozen graph, or its ONNX form, into a function that runs one step.

As a script, it gives one engine a fresh process, and prints the milliseconds to its first result and its peak MiB:

    python benches/engines.py ENGINE GRAPH.pb INPUT.npy THREADS
"""

import ctypes
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Step = Callable[[], Array]
LIBRARY = Path(__file__).parents[1] / "target/release/libtfgraph.so"
INPUT, OUTPUT = "input", "Identity"


def encoded_config(threads: int) -> bytes:
    """A ConfigProto with intra_op_parallelism_threads (2) and inter_op_parallelism_threads (5), as two-byte varints."""
    count = [threads & 0x7F | 0x80, threads >> 7]
    return bytes([2 << 3, *count, 5 << 3, *count])


def tensorflow(encoded: bytes, x: Array, threads: int) -> Step:
    import tensorflow as tf  # type: ignore

    config = tf.compat.v1.ConfigProto.FromString(encoded_config(threads))
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(encoded), name="")
    run = tf.compat.v1.Session(graph=graph, config=config).make_callable(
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


def onnx_runtime(encoded: bytes, x: Array, threads: int) -> Step:
    import onnxruntime  # type: ignore

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(encoded, options)
    return lambda: np.asarray(session.run(None, {f"{INPUT}:0": x})[0])


class Port(ctypes.Structure):
    """The C API's TF_Output."""

    _fields_ = (("operation", ctypes.c_void_p), ("index", ctypes.c_int))


def tfgraph(encoded: bytes, x: Array, threads: int, in_bfloat16: bool = False) -> Step:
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
    settings = encoded_config(threads)
    checked("SetConfig", options, settings, size(len(settings)))
    library.TFG_SetBfloat16(options, in_bfloat16)
    session = checked("NewSession", graph, options)
    feed, fetch = (
        ctypes.pointer(Port(call("GraphOperationByName", graph, name.encode()), 0))
        for name in (INPUT, OUTPUT)
    )
    dtype = {"float32": 1, "int32": 3}[x.dtype.name]
    value = call(
        "AllocateTensor", dtype, (ctypes.c_int64 * x.ndim)(*x.shape), x.ndim, size(x.nbytes)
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


ENGINES: dict[str, Callable[[bytes, Array, int], Step]] = {
    "tfgraph": tfgraph,
    "TensorFlow": tensorflow,
    "OpenVINO": openvino,
    "ONNX Runtime": onnx_runtime,
}


def main(engine: str, graph: str, values: str, threads: str) -> None:
    x, start = np.load(values), time.perf_counter()
    ENGINES[engine](Path(graph).read_bytes(), x, int(threads))()
    first_ms = 1e3 * (time.perf_counter() - start)
    # Unlike getrusage's figure, this one does not start at the parent's.
    peak_kib = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    print(first_ms, int(peak_kib) / 1024)


if __name__ == "__main__":
    main(*sys.argv[1:])
