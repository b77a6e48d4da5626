"""The networks that compare.py times. Each is a function of one tensor, with an input for it."""

from collections.abc import Callable
from typing import Any

import keras  # type: ignore
import numpy as np
import tensorflow as tf  # type: ignore
from engines import Array

Network = tuple[Callable[[Any], Any], Array]
RANDOM = np.random.default_rng(0)


def with_random_weights(model: Any, batch: int = 1) -> Network:
    """Random weights cost the same as trained ones."""
    x = RANDOM.standard_normal((batch, *model.input_shape[1:]), np.float32)
    return lambda x: model(x, training=False), x


def perceptron() -> Network:
    hidden = [keras.layers.Dense(width, "relu") for width in (1024, 1024, 512)]
    return with_random_weights(keras.Sequential([keras.Input((784,)), *hidden, keras.layers.Dense(10)]), 256)


def recurrent() -> Network:
    """Two LSTM layers of 128 units over 100 frames."""
    layers = [keras.layers.LSTM(128, return_sequences=True) for _ in range(2)]
    return with_random_weights(keras.Sequential([keras.Input((100, 64)), *layers, keras.layers.Dense(16)]))


def minilm(batch: int, length: int) -> Network:
    """A trained sentence encoder from Hugging Face."""
    import transformers  # type: ignore
    from transformers import activations_tf

    # TensorFlow writes GELU with Erfc, and the other engines know it only with Erf.
    activations_tf.ACT2FN["gelu"] = lambda x: x * 0.5 * (1.0 + tf.math.erf(x / 2**0.5))
    model = transformers.TFAutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return lambda x: model(x)[0], RANDOM.integers(1000, 20000, (batch, length), np.int32)


MODELS: dict[str, Callable[[], Network]] = {
    "MiniLM-query": lambda: minilm(1, 16),
    "MiniLM-batch": lambda: minilm(8, 64),
    "ResNet-50": lambda: with_random_weights(keras.applications.ResNet50(weights=None)),
    "MobileNetV2": lambda: with_random_weights(keras.applications.MobileNetV2(weights=None)),
    "LSTM": recurrent,
    "MLP": perceptron,
}
