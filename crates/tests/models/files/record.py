"""Writes cases.pb: the ops that touch files, and Grappler's fused ones, with the results that TensorFlow gives.

It is laid out as in ../jax. An input that is a string is the path of a file that does not exist yet.
"""

import contextlib
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_library

raw, v1 = tf.raw_ops, tf.compat.v1
graph = tf.Graph()
rng = np.random.default_rng(0)
TABLE = np.array([[1, 2], [3, 4], [5, 6]], "f4")


def case(name: str, value: Any, function: Callable[[Any], Any]) -> None:
    with graph.as_default(), TemporaryDirectory() as folder, contextlib.chdir(folder), v1.Session() as session:
        results = tf.nest.flatten(function(tf.constant(value, name=f"{name}.x0")))
        raw.IdentityN(input=results, name=name)
        for index, result in enumerate(session.run(results)):
            tf.constant(result, results[index].dtype, name=f"{name}.y{index}")


def after(write: Callable[[Any], Any], read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def both(path: Any) -> Any:
        with tf.control_dependencies([write(path)]):
            return read(path)

    return both


def merged(path: Any) -> Any:
    parts = [raw.ShardedFilename(basename=path, shard=shard, num_shards=2) for shard in (0, 1)]
    saves = [
        raw.SaveV2(prefix=part, tensor_names=[name], shape_and_slices=[""], tensors=[TABLE])
        for part, name in zip(parts, "ab")
    ]
    with tf.control_dependencies(saves):
        return raw.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=path, delete_old_dirs=False)


def sharded(path: Any) -> Any:
    parts = [raw.ShardedFilename(basename=path, shard=shard, num_shards=2) for shard in (0, 1)]
    return tf.group(
        [raw.Save(filename=part, tensor_names=[name], data=[tf.constant([name])]) for part, name in zip(parts, "ab")]
    )


def words(make: Callable[..., Any], fill: Callable[..., Any], find: Callable[..., Any]) -> Callable[[Any], Any]:
    def look_up(path: Any) -> Any:
        table = make(key_dtype=tf.string, value_dtype=tf.int64)
        with tf.control_dependencies([fill(table_handle=table, filename=path, key_index=-2, value_index=-1)]):
            return find(table_handle=table, keys=["down", "left"], default_value=np.int64(-1))

    return after(lambda path: tf.io.write_file(path, "up\ndown\n"), look_up)


def normal(*shape: int) -> Any:
    return rng.normal(size=shape).astype("f4")


def fused(op: str, weights: Any, forms: list[list[str]], **attrs: Any) -> Callable[[Any], Any]:
    def apply(x: Any, steps: list[str]) -> Any:
        args = [np.abs(normal(2)) for _ in range(4 if steps[0] == "FusedBatchNorm" else 1)]
        names = (
            {"a": x, "b": weights}
            if op == "_FusedMatMul"
            else {"input": x, "filter": weights, "host_args": [], "num_args": len(args)}
        )
        return op_def_library.apply_op(
            op, name="fused", args=args, fused_ops=steps, epsilon=0.5, leakyrelu_alpha=0.3, **names, **attrs
        )

    return lambda x: [apply(x, steps) for steps in forms]


def restore(path: Any) -> Any:
    return raw.RestoreV2(
        prefix=path, tensor_names=["a", "b"], shape_and_slices=["", "3 2 1,2:-"], dtypes=[tf.float32] * 2
    )


def save_slices(path: Any) -> Any:
    return raw.SaveSlices(
        filename=path,
        tensor_names=["a", "a"],
        shapes_and_slices=["3 2 0,1:-", "3 2 1,2:-"],
        data=[TABLE[:1], TABLE[1:]],
    )


case("text", "file", after(lambda path: tf.io.write_file(path, "hello"), tf.io.read_file))
case("merged", "file", after(merged, restore))
case(
    "first_format",
    "file",
    after(lambda path: raw.Save(filename=path, tensor_names=["a", "b"], data=[TABLE, -TABLE]), restore),
)
case(
    "first_slices",
    "file",
    after(
        save_slices,
        lambda path: raw.RestoreSlice(file_pattern=path, tensor_name="a", shape_and_slice="3 2 -:1,1", dt=tf.float32),
    ),
)
case(
    "first_shards",
    "file",
    after(
        sharded,
        lambda path: raw.Restore(
            file_pattern=raw.ShardedFilespec(basename=path, num_shards=2), tensor_name="b", dt=tf.string
        ),
    ),
)
case("words", "file", words(raw.HashTableV2, raw.InitializeTableFromTextFileV2, raw.LookupTableFindV2))
case("old_words", "file", words(raw.HashTable, raw.InitializeTableFromTextFile, raw.LookupTableFind))
WINDOW = {
    "explicit_paddings": [],
    "data_format": "NHWC",
    "filter_format": "HWIO",
    "dilations": [1] * 4,
    "use_cudnn_on_gpu": True,
}
FORMS = [["BiasAdd"], ["BiasAdd", "LeakyRelu"], ["BiasAdd", "Relu6"], ["BiasAdd", "Elu"]]
case("fused_product", normal(3, 4), fused("_FusedMatMul", normal(2, 4), FORMS, transpose_a=False, transpose_b=True))
case(
    "fused_convolution",
    normal(1, 3, 3, 2),
    fused(
        "_FusedConv2D",
        normal(2, 2, 2, 2),
        [*FORMS, ["FusedBatchNorm", "Relu"]],
        strides=[1, 2, 1, 1],
        padding="SAME",
        **WINDOW,
    ),
)
case(
    "fused_chain",
    normal(4),
    lambda x: op_def_library.apply_op("_UnaryOpsComposition", name="chain", x=x, op_names=["Abs", "Sqrt", "Tanh"]),
)
Path(__file__).with_name("cases.pb").write_bytes(graph.as_graph_def().SerializeToString())
