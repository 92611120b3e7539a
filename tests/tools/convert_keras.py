"""Converts Keras architectures with random weights, each in float, dynamic-range and int8.

usage: convert_keras.py FOLDER [ARCHITECTURE...]

Needs TensorFlow. Files that FOLDER already has are kept.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

FORMS = ("float", "dynamic", "int8")
TOKENS = 200


def application(name: str, size: int, **options: Any) -> Any:
    """With logits for outputs, because a softmax would hide errors in all but the best class."""
    build = getattr(keras.applications, name)
    shape = (size, size, 3)
    return build(input_shape=shape, weights=None, classes=20, classifier_activation=None, **options)


def unet() -> Any:
    x = image = keras.Input((48, 48, 3))
    skips = []
    for width in (8, 16, 32):
        skips.append(layers.Conv2D(width, 3, padding="same", activation="relu")(x))
        x = layers.MaxPooling2D()(skips[-1])
    x = layers.Conv2D(48, 3, padding="same", dilation_rate=2, activation="relu")(x)
    enlargers = [
        layers.Conv2DTranspose(32, 3, strides=2, padding="same", activation="relu"),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.UpSampling2D(),
    ]
    for enlarge, skip in zip(enlargers, reversed(skips), strict=True):
        x = layers.Concatenate()([enlarge(x), skip])
        x = layers.LeakyReLU()(layers.SeparableConv2D(skip.shape[-1], 3, padding="same")(x))
    return keras.Model(image, layers.Conv2D(3, 1, activation="sigmoid")(x))


def lstm(unroll: bool) -> Any:
    steps = keras.Input((12, 24), batch_size=1)
    x = layers.Bidirectional(layers.LSTM(32, return_sequences=True, unroll=unroll))(steps)
    return keras.Model(steps, layers.Dense(10)(layers.LSTM(32, unroll=unroll)(x)))


def gru() -> Any:
    tokens = keras.Input((10,), batch_size=1, dtype="int32")
    x = layers.GRU(32, unroll=True)(layers.Embedding(TOKENS, 32)(tokens))
    return keras.Model(tokens, layers.Dense(10)(x))


def transformer() -> Any:
    tokens = keras.Input((16,), dtype="int32")
    x = layers.Embedding(TOKENS, 64)(tokens)
    for _ in range(2):
        attended = layers.MultiHeadAttention(4, 16)(x, x, use_causal_mask=True)
        x = layers.LayerNormalization()(x + attended)
        hidden = layers.Dense(128, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(64)(hidden))
    return keras.Model(tokens, layers.Dense(10)(layers.GlobalAveragePooling1D()(x)))


def temporal() -> Any:
    sound = keras.Input((128, 8))
    x = layers.Conv1D(32, 5, strides=2, padding="same")(sound)
    for rate in (1, 2, 4):
        wide = layers.Conv1D(32, 3, padding="causal", dilation_rate=rate)(x)
        x = x + keras.ops.tanh(wide) * layers.Conv1D(32, 1, groups=4, activation="sigmoid")(x)
    x = layers.PReLU(shared_axes=[1], alpha_initializer="uniform")(layers.AveragePooling1D(2)(x))
    return keras.Model(sound, layers.Dense(10)(layers.GlobalMaxPooling1D()(x)))


ARCHITECTURES: dict[str, Callable[[], Any]] = {
    "unet": unet,
    "lstm": lambda: lstm(unroll=True),
    "lstm_loop": lambda: lstm(unroll=False),
    "gru": gru,
    "transformer": transformer,
    "temporal": temporal,
    "mobilenet_v3": lambda: application("MobileNetV3Small", 64, include_preprocessing=False),
    "efficientnet": lambda: application("EfficientNetB0", 64),
    "resnet": lambda: application("ResNet50", 64),
    "densenet": lambda: application("DenseNet121", 32),
    "convnext": lambda: application("ConvNeXtTiny", 32, include_preprocessing=False),
}


def samples(model: Any, count: int) -> Any:
    rng, shape = np.random.default_rng(0), (count, *model.inputs[0].shape[1:])
    if model.inputs[0].dtype == "int32":
        return rng.integers(0, TOKENS, shape, np.int32)
    return rng.uniform(-1, 1, shape).astype(np.float32)


def settle(model: Any) -> None:
    """Untrained, a deep network's signal dies out. Batch statistics and biases revive it."""
    rng = np.random.default_rng(1)
    for weight in model.weights:
        if weight.name in ("bias", "beta"):
            weight.assign(weight + rng.normal(0, 0.05, weight.shape))
        elif "layer_scale" in weight.path:
            weight.assign(np.full(weight.shape, 0.3))
    norms = [layer for layer in model.layers if isinstance(layer, layers.BatchNormalization)]
    for layer in norms:
        layer.momentum = 0.0
    if norms:
        model(samples(model, 32), training=True)


def convert(model: Any, saved: str, form: str) -> bytes:
    def calibration() -> Iterator[list[Any]]:
        return ([row[None]] for row in samples(model, 8))

    converter = tf.lite.TFLiteConverter.from_saved_model(saved)
    if form != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if form == "int8":
        converter.representative_dataset = calibration
        converter.inference_output_type = tf.int8
        if model.inputs[0].dtype == "float32":
            converter.inference_input_type = tf.int8
    return bytes(converter.convert())


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or ARCHITECTURES:
        paths = {form: folder / f"{name}_{form}.tflite" for form in FORMS}
        if name == "lstm_loop":
            del paths["int8"]  # The converter crashes as it calibrates a loop.
        if all(path.exists() for path in paths.values()):
            continue
        keras.utils.set_random_seed(0)
        model = ARCHITECTURES[name]()
        settle(model)
        with tempfile.TemporaryDirectory() as saved:
            port = tf.TensorSpec(model.inputs[0].shape, model.inputs[0].dtype)
            model.export(saved, verbose=False, input_signature=[port])
            for form, path in paths.items():
                if not path.exists():
                    path.write_bytes(convert(model, saved, form))


if __name__ == "__main__":
    main()
