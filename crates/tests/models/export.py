"""Writes the small models beside this script, with TensorFlow 2.22. The tests read them."""

from pathlib import Path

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


if __name__ == "__main__":
    (HERE / "version_1").mkdir(exist_ok=True)
    scale()
    colours()
    version_1()
