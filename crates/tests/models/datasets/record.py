"""Writes cases.pb: tf.data pipelines within a graph, with the results that TensorFlow gives. It is laid out as in ../jax."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

Dataset, raw, v1 = tf.data.Dataset, tf.raw_ops, tf.compat.v1
graph = tf.Graph()


def case(name: str, function: Callable[[Any], Any]) -> None:
    with graph.as_default():
        results = tf.nest.flatten(function(tf.constant(np.arange(14).reshape(7, 2), name=f"{name}.x0")))
        tf.raw_ops.IdentityN(input=results, name=name)
        with v1.Session() as session:
            for index, value in enumerate(session.run(results)):
                tf.constant(value, results[index].dtype, name=f"{name}.y{index}")


def whole(*pipelines: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """All elements of each pipeline over the rows of the input, and how many it says that it has."""

    def read(x: Any) -> Any:
        datasets = [pipeline(Dataset.from_tensor_slices(x)) for pipeline in pipelines]
        return [(dataset.batch(99).get_single_element(), dataset.cardinality()) for dataset in datasets]

    return read


def by_op(op: Callable[..., Any], like: Any = lambda rows: rows, **inputs: Any) -> Callable[[Any], Any]:
    """An op that Python no longer writes, whose elements are as those of `like`."""

    def apply(rows: Any) -> Any:
        model = like(rows)
        variant = op(input_dataset=rows._variant_tensor, **inputs, **model._flat_structure)
        return tf.data.experimental.from_variant(variant, model.element_spec)

    return apply


def stepwise(x: Any) -> Any:
    iterator = iter(Dataset.from_tensor_slices(x).map(lambda row: row * x[1]).take(2))
    return next(iterator), iterator.get_next_as_optional().get_value(), iterator.get_next_as_optional().has_value()


def iterators(x: Any) -> Any:
    rows = by_op(raw.ModelDataset)(Dataset.from_tensor_slices(x))
    structure, names = rows._flat_structure, {"shared_name": "", "container": ""}
    deleted, deleter = raw.AnonymousIteratorV2(**structure)
    results = []
    for handle in (
        raw.Iterator(**names, **structure),
        raw.IteratorV2(**names, **structure),
        raw.AnonymousIterator(**structure),
        deleted,
    ):
        with tf.control_dependencies([raw.MakeIterator(dataset=rows._variant_tensor, iterator=handle)]):
            results += raw.IteratorGetNextSync(iterator=handle, **structure)
    with tf.control_dependencies(results):
        results = [tf.identity(result) for result in results]
        with tf.control_dependencies([raw.DeleteIterator(handle=deleted, deleter=deleter)]):
            return [tf.identity(result) for result in results]


def named_iterators(_: Any) -> Any:
    results = []
    for op in (raw.IteratorFromStringHandle, raw.IteratorFromStringHandleV2):
        numbers = Dataset.range(5, 9)
        handle = op(string_handle=v1.data.make_one_shot_iterator(numbers).string_handle())
        results += raw.IteratorGetNext(iterator=handle, **numbers._flat_structure)
    return results


def old_parallel_map(rows: Any) -> Any:
    double = tf.function(lambda row: 2 * row).get_concrete_function(rows.element_spec)
    double.add_to_graph(graph)
    return by_op(raw.ParallelMapDataset, other_arguments=[], num_parallel_calls=2, f=double)(rows)


def batched_calls(x: Any) -> Any:
    return tf.function(tf.nondifferentiable_batch_function(1, 8, 100)(lambda rows: rows * x[1]))(x)


def uneven(rows: Any) -> Any:
    return rows.map(lambda row: (tf.range(row[0] % 3), tf.fill([row[0] % 5, 1], "a")))


def ranges(rows: Any, **options: Any) -> Any:
    return rows.interleave(lambda row: Dataset.range(row[0], row[0] + row[0] % 5), **options)


options = tf.data.Options()
options.threading.private_threadpool_size = 1
case(
    "sources",
    whole(
        lambda _: Dataset.range(9, -2, -3), lambda _: Dataset.from_tensors(("a", [1.5])), lambda rows: rows.enumerate(3)
    ),
)
case(
    "parts",
    whole(
        lambda rows: rows.take(3),
        lambda rows: rows.skip(5).take(-1),
        lambda rows: rows.shard(3, 1),
        lambda rows: rows.repeat().skip(6).take(9),
    ),
)
case(
    "joins",
    whole(
        lambda rows: rows.take(2).repeat(2).concatenate(rows.skip(-1)).concatenate(rows),
        lambda rows: Dataset.zip(rows, Dataset.range(3)),
    ),
)
case(
    "batches",
    whole(lambda rows: rows.batch(3, True), lambda rows: rows.batch(2, num_parallel_calls=2).map(tf.reduce_sum)),
)
case("unbatched", lambda x: Dataset.from_tensors(x).unbatch().batch(9).get_single_element())
case(
    "padded",
    lambda x: (
        uneven(Dataset.from_tensor_slices(x))
        .padded_batch(4, ([3], [None, 2]), (np.int64(-1), "-"))
        .skip(1)
        .get_single_element()
    ),
)
case(
    "windows",
    whole(
        lambda rows: rows.window(2, 3, 2).map(lambda window: window.cardinality()),
        lambda rows: rows.window(3, 1, 1, True).map(lambda window: window.batch(3).get_single_element()),
    ),
)
case(
    "maps",
    whole(lambda rows: rows.map(lambda row: (row[0], tf.as_string(row)), num_parallel_calls=2), old_parallel_map),
)
case(
    "filters",
    whole(lambda rows: rows.filter(lambda row: row[0] % 3 > 0), lambda rows: rows.take_while(lambda row: row[0] < 5)),
)
case(
    "cycles",
    whole(
        lambda rows: ranges(rows, cycle_length=3, block_length=2),
        lambda rows: ranges(rows, cycle_length=9, num_parallel_calls=2),
    ),
)
case(
    "flattened",
    lambda x: Dataset.from_tensor_slices(x).flat_map(Dataset.from_tensor_slices).batch(99).get_single_element(),
)
case("scans", whole(lambda rows: rows.scan(np.int64(0), lambda total, row: (total + row[1], row * total))))
case(
    "shuffled",
    lambda x: (
        Dataset.from_tensor_slices(x).shuffle(3, 1).repeat(2).reduce(0 * x[0], lambda total, row: total + row * row)
    ),
)
case("shuffled_anew", tf.function(lambda x: Dataset.from_tensor_slices(x).shuffle(9).cache().reduce(0 * x[0], tf.add)))
case(
    "tuned",
    whole(
        lambda rows: rows.prefetch(1).with_options(options).cache().repeat(2),
        by_op(raw.OptimizeDataset, optimizations=np.array([], bytes)),
        by_op(
            raw.OptimizeDatasetV2,
            **{f"optimizations_{kind}": np.array([], bytes) for kind in ("enabled", "disabled", "default")},
        ),
        by_op(raw.MaxIntraOpParallelismDataset, max_intra_op_parallelism=1),
        by_op(raw.PrivateThreadPoolDataset, num_threads=1),
    ),
)
case(
    "old_batches",
    whole(
        by_op(raw.BatchDataset, lambda rows: rows.batch(7), batch_size=7),
        by_op(raw.CacheDataset, filename=""),
        by_op(raw.ShuffleDataset, buffer_size=1, seed=1, seed2=2),
        by_op(
            lambda output_types, **inputs: raw.PaddedBatchDataset(**inputs),
            lambda rows: rows.padded_batch(7, [3]),
            batch_size=7,
            padded_shapes=[[3]],
            padding_values=[np.int64(9)],
        ),
    ),
)
case("stepwise", tf.function(stepwise))
case("iterators", iterators)
case("named_iterators", named_iterators)
case("batched_calls", batched_calls)
Path(__file__).with_name("cases.pb").write_bytes(graph.as_graph_def().SerializeToString())
