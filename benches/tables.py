"""Measures `tfgraph score`, a call from Python, and Spark with tfgraph beside Spark with TensorFlow.

    cargo build --release
    pip install . tensorflow "pyspark[sql]"
    python benches/tables.py FOLDER [score] [memory] [call] [spark]

FOLDER takes the models and tables, about 3 GB, and keeps them for the next time. It needs Linux, and Java for Spark.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa  # type: ignore
import pyarrow.parquet as pq  # type: ignore

import tfgraph

COMMAND = str(Path(__file__).parents[1] / "target/release/tfgraph")
FEATURES, MILLION, BATCH, ROUNDS = 32, 1_000_000, 256, 3
# The widths of each perceptron's layers.
MODELS = {"large": (1024, 512, 256, 1), "medium": (512, 256, 1), "small": (64, 1), "tiny": (1,)}
# In a process of its own, since a child's peak starts at its parent's size.
PEAK = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(-1).ru_maxrss)"


def model(folder: Path, name: str) -> str:
    """Random weights cost the same as trained ones."""
    if not (folder / name).exists():
        import tensorflow as tf  # type: ignore

        module = tf.Module()
        shapes = pairwise((FEATURES, *MODELS[name]))
        module.layers = [
            (tf.Variable(tf.random.normal(it) / it[0] ** 0.5), tf.Variable([0.1] * it[1])) for it in shapes
        ]

        def serve(features: Any) -> dict[str, Any]:
            for weights, bias in module.layers[:-1]:
                features = tf.nn.relu(tf.nn.bias_add(features @ weights, bias))
            return {"score": tf.sigmoid(tf.nn.bias_add(features @ module.layers[-1][0], module.layers[-1][1]))}

        signature = tf.function(serve).get_concrete_function(tf.TensorSpec([None, FEATURES]))
        tf.saved_model.save(module, str(folder / name), signature)
    return str(folder / name)


def table(folder: Path, millions: int) -> str:
    """An id and a list of random floats in each row, as pyarrow writes them by default."""
    path = folder / f"{millions}m.parquet"
    if not path.exists():
        random = np.random.default_rng(0)
        with pq.ParquetWriter(path, pa.schema({"id": pa.int64(), "features": pa.list_(pa.float32())})) as writer:
            for first in range(0, millions * MILLION, MILLION):
                offsets = np.arange(MILLION + 1) * FEATURES
                features = pa.ListArray.from_arrays(offsets, random.standard_normal(MILLION * FEATURES, np.float32))
                writer.write_table(pa.table({"id": np.arange(first, first + MILLION), "features": features}))
    return str(path)


def printed(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def bench(path: str, *flags: str) -> float:
    """Runs a second."""
    return float(json.loads(printed(COMMAND, "bench", path, "--json", "--duration", "2", *flags))["runs_per_second"])


def score_command(folder: Path, name: str, millions: int) -> list[str]:
    paths = [model(folder, name), table(folder, millions), "-o", str(folder / "scored.parquet")]
    return [COMMAND, "score", *paths, "--batch-size", str(BATCH)]


def score(folder: Path) -> None:
    """The whole command, from its start until the file is on the disk. It takes turns with `bench`."""
    for name in ("large", "medium", "small"):
        command, scored, benched = score_command(folder, name, 1), [], []
        for _ in range(ROUNDS):
            benched.append(BATCH * bench(model(folder, name), "--batch", str(BATCH)))
            (folder / "scored.parquet").unlink(missing_ok=True)
            scored.append(MILLION / timeit.timeit(functools.partial(printed, *command), number=1))
        ours, limit = statistics.median(scored), statistics.median(benched)
        print(f"{name}: score {ours:,.0f} rows/s, bench {limit:,.0f} rows/s, ratio {ours / limit:.2f}")


def memory(folder: Path) -> None:
    for millions in (1, 10):
        peak = int(printed(sys.executable, "-c", PEAK, *score_command(folder, "medium", millions)))
        print(f"{millions} million rows: {peak / 1024:.1f} MiB at the peak")


def call(folder: Path) -> None:
    """One row through one layer, beside the same run in Rust."""
    path, calls = model(folder, "tiny"), 200_000
    serve, row = tfgraph.load(path).signatures["serving_default"], np.ones((1, FEATURES), np.float32)
    python, rust = [], []
    for _ in range(ROUNDS):
        python.append(1e6 * timeit.timeit(lambda: serve(features=row), number=calls) / calls)
        rust.append(1e6 / bench(path))
    ours, limit = statistics.median(python), statistics.median(rust)
    print(f"a call takes {ours:.2f} us from Python and {limit:.2f} us in Rust: {ours - limit:.2f} us more")


def with_tensorflow(path: str, batches: Iterable[Any]) -> Iterator[Any]:
    """As `tfgraph.spark.score` works: through Arrow, with one thread for the task's core, and loaded once a worker."""
    import tensorflow as tf  # type: ignore

    if not hasattr(tf, "benchmarked_model"):
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
        tf.benchmarked_model = tf.saved_model.load(path)
    serve = tf.benchmarked_model.signatures["serving_default"]
    for batch in batches:
        features = batch["features"].flatten().to_numpy().reshape(-1, FEATURES)
        scores = serve(features=tf.constant(features))["score"].numpy().ravel()
        yield pa.record_batch({"id": batch["id"], "score": scores})


def spark(folder: Path) -> None:
    """Reads a million rows, scores them and sums the scores, on two executors of one core. Each engine starts cold."""
    from pyspark.sql import SparkSession  # type: ignore

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    builder = SparkSession.builder.master("local-cluster[2,1,2048]").config("spark.ui.enabled", "false")
    session = builder.config("spark.ui.showConsoleProgress", "false").getOrCreate()
    path = model(folder, "large")
    rows = session.read.parquet(table(folder, 1)).repartition(8).cache()
    # This fills the cache, starts the workers, and shows what Spark takes to move the rows with no model at all.
    jobs = {
        "no model": lambda: rows.mapInArrow(lambda batches: (it.select(["id"]) for it in batches), "id long"),
        "tfgraph": lambda: tfgraph.spark.score(rows, path, keep="id"),
        "TensorFlow": lambda: rows.mapInArrow(functools.partial(with_tensorflow, path), "id long, score float"),
    }
    times: dict[str, list[float]] = {name: [] for name in jobs}
    sums = {}
    for _ in range(1 + ROUNDS):
        for name, job in jobs.items():
            start = time.perf_counter()
            sums[name] = job().groupBy().sum().collect()[0][-1]
            times[name].append(time.perf_counter() - start)
    session.stop()

    np.testing.assert_allclose(sums["tfgraph"], sums["TensorFlow"], rtol=1e-5)
    for name, (first, *later) in times.items():
        print(f"{name}: the first job takes {first:.1f} s, and later ones {statistics.median(later):.1f} s")


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (score, memory, call, spark)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.folder.resolve())
