"""Times frozen networks in tfgraph, TensorFlow, OpenVINO and ONNX Runtime, and prints a Markdown table.

    cargo build --release
    pip install tensorflow tf-keras openvino onnxruntime tf2onnx "transformers<5"
    python benches/compare.py [--threads N] [--rounds N] [MODEL...]

Engines take turns, and each gets its best round's median. It needs Linux, for the peak memory.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf  # type: ignore
import tf2onnx  # type: ignore
from engines import ENGINES, INPUT, LIBRARY, OUTPUT, Array, Step, tfgraph
from models import MODELS, Network
from tensorflow.python.framework import convert_to_constants  # type: ignore


def freeze(network: Network) -> bytes:
    function, x = network
    traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(x.shape, x.dtype, INPUT))
    frozen = convert_to_constants.convert_variables_to_constants_v2(traced, lower_control_flow=False)
    return bytes(frozen.graph.as_graph_def().SerializeToString())


def to_onnx(encoded: bytes) -> bytes:
    graph = tf.compat.v1.GraphDef.FromString(encoded)
    model, _ = tf2onnx.convert.from_graph_def(graph, input_names=[f"{INPUT}:0"], output_names=[f"{OUTPUT}:0"])
    return bytes(model.SerializeToString())


def quantized(encoded: bytes, x: Array) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        graph, sample, small = (Path(folder, name) for name in ("graph.pb", "sample.npz", "small.pb"))
        graph.write_bytes(encoded)
        np.savez(sample, allow_pickle=False, **{INPUT: x})
        options = ["-o", str(small), "--samples", str(sample), "--fetch", OUTPUT]
        subprocess.run([str(LIBRARY.with_name("tfgraph")), "quantize", str(graph), *options], check=True)
        return small.read_bytes()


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
    threads = arguments.threads
    print(f"Cells are {' / '.join(ENGINES)}.\n")
    print("| Model | Step, ms | Ours in bf16 / int8 | First result, ms | Peak memory, MiB |\n|---|--:|--:|--:|--:|")
    for name in arguments.models or MODELS:
        network = MODELS[name]()
        encoded, x = freeze(network), network[1]
        files = {engine: to_onnx(encoded) if engine == "ONNX Runtime" else encoded for engine in ENGINES}
        steps = [ENGINES[engine](file, x, threads) for engine, file in files.items()]
        results = [step().ravel() for step in steps]
        for result in results:
            np.testing.assert_allclose(result, results[1], rtol=1e-2, atol=1e-3)

        steps += [tfgraph(encoded, x, threads, in_bfloat16=True), tfgraph(quantized(encoded, x), x, threads)]
        best = np.min([[median_ms(step) for step in steps] for _ in range(arguments.rounds)], axis=0)
        firsts, peaks = zip(*(first_result(engine, file, x, threads) for engine, file in files.items()))
        columns = [(best[:-2], ".1f"), (best[-2:], ".1f"), (firsts, ".0f"), (peaks, ".0f")]
        cells = [" / ".join(format(figure, digits) for figure in figures) for figures, digits in columns]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
