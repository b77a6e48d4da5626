"""Writes cases.pb: losses that run through calls, branches, loops and lists, with what `tf.gradients` gives.

For a case NAME, the graph has the loss NAME, its inputs NAME.x0... and their gradients NAME.y0...
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

raw = tf.raw_ops
graph = tf.Graph()
rng = np.random.default_rng(0)


def case(function: Callable[..., Any], *shapes: tuple[int, ...]) -> None:
    name, values = function.__name__, [rng.normal(size=shape) for shape in shapes]

    def build() -> tuple[Any, list[Any]]:
        xs = [tf.constant(value, name=f"{name}.x{index}") for index, value in enumerate(values)]
        return tf.reduce_sum(tf.sin(tf.function(function)(*xs)), name=name), xs

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        gradients = session.run([tf.convert_to_tensor(gradient) for gradient in tf.gradients(*build())])
    with graph.as_default():
        build()
        for index, gradient in enumerate(gradients):
            tf.constant(gradient, name=f"{name}.y{index}")


def lstm(steps: Any, weights: Any) -> Any:
    def cell(state: Any, x: Any) -> Any:
        enter, forget, update, leave = tf.split(tf.concat([x, state[0]], 1) @ weights, 4, 1)
        memory = tf.sigmoid(forget) * state[1] + tf.sigmoid(enter) * tf.tanh(update)
        return tf.sigmoid(leave) * tf.tanh(memory), memory

    return tf.scan(cell, steps, (tf.zeros((2, 2), tf.float64),) * 2)[0]


def branches(x: Any, y: Any) -> Any:
    def row(index: Any) -> Any:
        picked = tf.switch_case(index, [lambda: x[0] * y, lambda: tf.exp(x[1]), lambda: y])
        return tf.cond(index % 2 > 0, lambda: picked * x[index], lambda: tf.cos(picked))

    return tf.map_fn(row, tf.range(4), fn_output_signature=tf.float64)


def nested(x: Any, y: Any) -> Any:
    first, second = x, 0 * x
    for outer in tf.range(3):
        for _ in tf.range(outer):
            first, second = tf.tanh(second + y), first * y
    return first


def growing(x: Any) -> Any:
    rows = x
    while tf.size(rows) < 9:
        tf.autograph.experimental.set_loop_options(shape_invariants=[(rows, tf.TensorShape([None]))])
        rows = tf.concat([rows, tf.sin(rows) * x[0]], 0)
    return rows


def never(x: Any) -> Any:
    return tf.while_loop(lambda y: y[0] > 99, lambda y: [y * x], [x])[0]


def arrays(x: Any) -> Any:
    array = tf.TensorArray(tf.float64, 0, dynamic_size=True, element_shape=[2]).unstack(x).write(3, x[0] * x[1])
    array = array.scatter([1], x[2:] ** 2)
    pieces = tf.TensorArray(tf.float64, 2, infer_shape=False).split(x, [1, 2])
    return tf.concat([array.gather([3, 1]), array.stack(), pieces.read(1), pieces.concat()], 0)


def stacks(x: Any) -> Any:
    items = raw.TensorListScatterV2(tensor=x, indices=[1, 0], element_shape=[2], num_elements=3)
    items = raw.TensorListPushBack(input_handle=raw.TensorListResize(input_handle=items, size=1), tensor=x[0] * x[1])
    items, last = raw.TensorListPopBack(input_handle=items, element_shape=[2], element_dtype=tf.float64)
    return last * raw.TensorListStack(input_handle=items, element_shape=[2], element_dtype=tf.float64)


case(lstm, (4, 2, 3), (5, 8))
case(branches, (4, 2), (2,))
case(nested, (2,), (2,))
case(growing, (2,))
case(never, (2,))
case(arrays, (3, 2))
case(stacks, (2, 2))
Path(__file__).with_name("cases.pb").write_bytes(graph.as_graph_def().SerializeToString())
