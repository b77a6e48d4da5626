"""Writes the small models beside this script, with TensorFlow 2.22. The tests read them."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import keras
import tensorflow as tf

HERE = Path(__file__).parent


def scale() -> None:
    """y = x * weight + 1, where weight starts as [2, 3]; `train` adds its input to the weight."""
    model = tf.Module()
    model.weight = tf.Variable([2.0, 3.0])

    def serve(x: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"y": x * model.weight + 1}

    def train(step: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"weight": model.weight.assign_add(step)}

    signatures = {
        "serving_default": tf.function(serve).get_concrete_function(tf.TensorSpec([None, 2])),
        "train": tf.function(train).get_concrete_function(tf.TensorSpec([2])),
    }
    tf.saved_model.save(model, str(HERE / "scale"), signatures)


def colours() -> None:
    """Looks up red, green and blue in a table, and gives 10, 20 and 30; anything else gives 0."""
    model = tf.Module()
    rows = tf.lookup.KeyValueTensorInitializer(["red", "green", "blue"], [1, 2, 3])
    model.table = tf.lookup.StaticHashTable(rows, 0)
    model.values = tf.Variable([0.0, 10.0, 20.0, 30.0])

    def serve(word: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"value": tf.gather(model.values, model.table.lookup(word))}

    signature = tf.function(serve).get_concrete_function(tf.TensorSpec([None], tf.string))
    tf.saved_model.save(model, str(HERE / "colours"), signature)


def version_1() -> None:
    """A MetaGraphDef and checkpoint of y = x + bias, where bias is 5."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        bias = tf.compat.v1.get_variable("bias", initializer=5.0, use_resource=False)
        tf.add(tf.compat.v1.placeholder(tf.float32, name="x"), bias, name="y")
        session.run(bias.initializer)
        tf.compat.v1.train.Saver().save(session, str(HERE / "version_1/model"), write_state=False)


def vocabulary() -> None:
    """Gives a word's line in an asset, its count in a table of the checkpoint, and the text of another asset."""
    with TemporaryDirectory() as folder:
        Path(folder, "words.txt").write_text("red\ngreen\nblue\n")
        Path(folder, "motto.txt").write_text("hello")
        model = tf.Module()
        lines = tf.lookup.TextFileInitializer(f"{folder}/words.txt", tf.string, -2, tf.int64, -1)
        model.lines = tf.lookup.StaticHashTable(lines, -1)
        model.counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
        model.counts.insert(["pink", "red"], tf.constant([7, 9], tf.int64))
        model.motto = tf.saved_model.Asset(f"{folder}/motto.txt")

        def serve(word: tf.Tensor) -> dict[str, tf.Tensor]:
            motto = tf.io.read_file(model.motto)
            return {"count": model.counts.lookup(word), "line": model.lines.lookup(word), "motto": motto}

        signature = tf.function(serve).get_concrete_function(tf.TensorSpec([None], tf.string))
        tf.saved_model.save(model, str(HERE / "vocabulary"), signature)


def recurrent() -> None:
    """A Keras 3 export of a small GRU with seeded weights."""
    keras.utils.set_random_seed(0)
    steps = keras.Input((3, 2), name="steps")
    keras.Model(steps, keras.layers.Dense(1)(keras.layers.GRU(2)(steps))).export(str(HERE / "recurrent"))


def captures() -> None:
    """y = (x + offset) squared, with a custom gradient. Its object graph names the offset and the sum."""
    model = tf.Module()
    offset = tf.constant([1.0, 2.0])

    @tf.custom_gradient
    def square(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        return x * x, lambda upstream: upstream * 2 * x

    model.serve = tf.function(lambda x: square(tf.add(x, offset, "shifted")), input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(model, str(HERE / "captures"), model.serve)


def saved_list() -> None:
    """A checkpoint of a tensor list with three places, of which the second holds [1, 2]."""
    empty = tf.raw_ops.TensorListReserve(element_shape=[2], num_elements=3, element_dtype=tf.float32)
    items = tf.raw_ops.TensorListSetItem(input_handle=empty, index=1, item=[1.0, 2.0])
    tf.raw_ops.SaveV2(prefix=str(HERE / "list/saved"), tensor_names=["list"], shape_and_slices=[""], tensors=[items])


def leftovers() -> None:
    """y = 3x. Loading it would also start an iterator over records, restore that from its checkpoint, and open a log."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        batches = v1.data.make_initializable_iterator(tf.data.TFRecordDataset("records"))
        v1.add_to_collection(v1.GraphKeys.SAVEABLE_OBJECTS, tf.data.experimental.make_saveable_from_iterator(batches))
        x = v1.placeholder(tf.float32)
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": x * v1.Variable(3.0)})
        start = tf.group(batches.initializer, tf.summary.create_file_writer("logs").init())
        session.run([v1.global_variables_initializer(), batches.initializer])
        builder = v1.saved_model.Builder(str(HERE / "leftovers"))
        builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature}, main_op=start)
        builder.save()


if __name__ == "__main__":
    (HERE / "version_1").mkdir(exist_ok=True)
    scale()
    colours()
    version_1()
    vocabulary()
    recurrent()
    captures()
    saved_list()
    leftovers()
