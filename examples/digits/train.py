"""Trains a small convolutional network on handwritten digits, and writes digits.pb and sample.npy beside this file.

Needs `pip install tensorflow scikit-learn`. The data is scikit-learn's copy of "Optical Recognition of Handwritten
Digits" by E. Alpaydin and C. Kaynak (1998), from the UCI Machine Learning Repository.
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

FOLDER = Path(__file__).parent
HELD_OUT = 297
SAMPLES = 5


def network() -> keras.Model:
    layers = [keras.Input((8, 8)), keras.layers.Reshape((8, 8, 1)), keras.layers.Rescaling(1 / 16)]
    for filters in (16, 32):
        layers += [
            keras.layers.Conv2D(filters, 3, padding="same", use_bias=False),
            keras.layers.BatchNormalization(momentum=0.9),
            keras.layers.ReLU(),
            keras.layers.MaxPooling2D(),
        ]
    layers += [keras.layers.Flatten(), keras.layers.Dropout(0.2), keras.layers.Dense(10, activation="softmax")]
    return keras.Sequential(layers, name="net")


def frozen(model: keras.Model) -> tf.compat.v1.GraphDef:
    """The model as a graph from `image` to `digit` and `confidence`, with its weights as constants."""

    def classify(image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        scores = model(image, training=False)
        return tf.argmax(scores, axis=1, name="digit"), tf.reduce_max(scores, axis=1, name="confidence")

    traced = tf.function(classify, autograph=False).get_concrete_function(tf.TensorSpec([None, 8, 8], name="image"))
    graph = convert_variables_to_constants_v2(traced).graph.as_graph_def()
    return tf.compat.v1.graph_util.extract_sub_graph(graph, ["digit", "confidence"])


def main() -> None:
    keras.utils.set_random_seed(0)
    digits = load_digits()
    images, labels = digits.images.astype(np.float32), digits.target
    model = network()
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(images[:-HELD_OUT], labels[:-HELD_OUT], epochs=30, verbose=0)
    _, accuracy = model.evaluate(images[-HELD_OUT:], labels[-HELD_OUT:], verbose=0)
    print(f"accuracy on {HELD_OUT} held-out images: {accuracy:.1%}")
    print(f"labels of sample.npy: {labels[-SAMPLES:]}")
    (FOLDER / "digits.pb").write_bytes(frozen(model).SerializeToString(deterministic=True))
    np.save(FOLDER / "sample.npy", images[-SAMPLES:])


if __name__ == "__main__":
    main()
