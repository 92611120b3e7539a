"""Trains the demo's digit classifier, quantises it to int8 and writes digits.tflite.

Prints the accuracy of the written file on held-out images, as LiteRT computes it.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

Array = NDArray[Any]

INK = 16.0  # The darkest pixel.
EPOCHS = 60
BATCH = 32


@dataclass
class Layer:
    """A convolution with no padding. The last one covers its whole input, so it is dense."""

    weights: Array  # [outputs, height, width, inputs]
    bias: Array
    stride: int

    def patches(self, x: Array) -> Array:
        windows = sliding_window_view(x, self.weights.shape[1:3], axis=(1, 2))
        return windows[:, :: self.stride, :: self.stride].transpose(0, 1, 2, 4, 5, 3)

    def forward(self, x: Array) -> Array:
        return np.tensordot(self.patches(x), self.weights, ((3, 4, 5), (1, 2, 3))) + self.bias

    def backward(self, x: Array, dy: Array) -> tuple[Array, Array, Array]:
        """The gradients of the input, the weights and the bias."""
        dx = np.zeros_like(x)
        span = dy.shape[1] * self.stride
        for i, j in np.ndindex(self.weights.shape[1:3]):
            dx[:, i : i + span : self.stride, j : j + span : self.stride] += (
                dy @ self.weights[:, i, j]
            )
        return dx, np.tensordot(dy, self.patches(x), ((0, 1, 2), (0, 1, 2))), dy.sum((0, 1, 2))


def activations(layers: list[Layer], images: Array) -> list[Array]:
    """The input, each hidden layer after its ReLU, and the logits."""
    values = [images[..., None]]
    for layer in layers[:-1]:
        values.append(np.maximum(layer.forward(values[-1]), 0))
    return [*values, layers[-1].forward(values[-1])]


def gradients(layers: list[Layer], images: Array, labels: Array) -> list[Array]:
    """Of the mean cross-entropy: weights then bias, for each layer in order."""
    *inputs, logits = activations(layers, images)
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    dy = (odds / odds.sum(-1, keepdims=True) - np.eye(10)[labels, None, None]) / len(labels)
    result: list[Array] = []
    for layer, x in zip(reversed(layers), reversed(inputs), strict=True):
        dx, *own = layer.backward(x, dy)
        result = own + result
        dy = dx * (x > 0)
    return result


def jitter(images: Array, rng: np.random.Generator) -> Array:
    """Moves some images by a pixel and varies the ink, as people do who type a digit."""
    shifted = sliding_window_view(np.pad(images, ((0, 0), (1, 1), (1, 1))), (8, 8), axis=(1, 2))
    rows, columns = rng.choice(3, (2, len(images)), p=[0.1, 0.8, 0.1])
    moved = shifted[np.arange(len(images)), rows, columns]
    return np.clip(moved * rng.uniform(0.7, 1.4, (len(images), 1, 1)), 0, 1)


def train(images: Array, labels: Array) -> list[Layer]:
    """Adam with a falling rate. The layers that it returns take pixels from 0 to INK."""
    rng = np.random.default_rng(0)
    layers = [
        Layer(rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape), np.zeros(shape[0]), stride)
        for shape, stride in [((16, 3, 3, 1), 1), ((32, 2, 2, 16), 2), ((10, 3, 3, 32), 1)]
    ]
    parameters = [array for layer in layers for array in (layer.weights, layer.bias)]
    moments = [(np.zeros_like(array), np.zeros_like(array)) for array in parameters]
    for epoch in range(EPOCHS):
        rate = 0.004 * (1 - epoch / EPOCHS)
        for batch in np.array_split(rng.permutation(len(images)), len(images) // BATCH):
            steps = gradients(layers, jitter(images[batch] / INK, rng), labels[batch])
            for array, step, (mean, square) in zip(parameters, steps, moments, strict=True):
                mean += 0.1 * (step - mean)
                square += 0.01 * (step**2 - square)
                array -= rate * mean / (np.sqrt(square) + 1e-8)
    layers[0].weights /= INK
    return layers


class Writer:
    """Builds a TFLite file whose operators form a chain."""

    def __init__(self) -> None:
        self.graph = schema.SubGraphT(tensors=[], operators=[], inputs=[0], name="main")
        self.model = schema.ModelT(
            version=3, subgraphs=[self.graph], operatorCodes=[], buffers=[schema.BufferT()]
        )
        self.last = self.tensor("image", (1, 8, 8), "FLOAT32")

    def tensor(
        self, name: str, shape: tuple[int, ...], kind: str, scale: Any = None, zero: int = 0
    ) -> int:
        tensor = schema.TensorT(name=name, shape=shape, type=getattr(schema.TensorType, kind))
        if scale is not None:
            scales = np.atleast_1d(scale).tolist()
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[zero] * len(scales)
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, name: str, values: Array, kind: str, scale: Any = 1.0) -> int:
        index = self.tensor(name, values.shape, kind, scale)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        stored = np.rint(values.T / scale).T.astype(kind.lower())
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(stored.tobytes(), np.uint8)))
        return index

    def apply(self, name: str, output: int, *constants: int, options: Any = None) -> None:
        code = getattr(schema.BuiltinOperator, name)
        codes = self.model.operatorCodes
        if all(known.builtinCode != code for known in codes):
            codes.append(schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=code))
        operator = schema.OperatorT(
            opcodeIndex=[known.builtinCode for known in codes].index(code),
            inputs=[self.last, *constants],
            outputs=[output],
        )
        if options is not None:
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(options).__name__[:-1]
            )
            operator.builtinOptions = options
        self.graph.operators.append(operator)
        self.last = output

    def finish(self) -> bytes:
        self.graph.outputs = [self.last]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def int8_range(values: Array) -> tuple[float, int]:
    """The scale and zero point that cover the values."""
    scale = float(values.max() - values.min()) / 255
    return scale, round(-128 - float(values.min()) / scale)


def quantise(layers: list[Layer], images: Array) -> bytes:
    """An int8 model with per-channel weights and float ends, calibrated on `images`."""
    values = activations(layers, images)
    ranges = [int8_range(value) for value in values]
    out = Writer()
    out.apply("QUANTIZE", out.tensor("pixels", (1, 8, 8), "INT8", *ranges[0]))
    plane = out.tensor("plane", (1, 8, 8, 1), "INT8", *ranges[0])
    out.apply("RESHAPE", plane, options=schema.ReshapeOptionsT(newShape=[1, 8, 8, 1]))
    for i, layer in enumerate(layers):
        dense = layer is layers[-1]
        name = "logits" if dense else f"conv{i + 1}"
        weights = layer.weights.reshape(10, -1) if dense else layer.weights
        scales = np.abs(weights).reshape(len(weights), -1).max(1) / 127
        constants = (
            out.constant(f"{name}/weights", weights, "INT8", scales),
            out.constant(f"{name}/bias", layer.bias, "INT32", scales * ranges[i][0]),
        )
        shape = (1, 10) if dense else (1, *values[i + 1].shape[1:])
        output = out.tensor(name, shape, "INT8", *ranges[i + 1])
        if dense:
            out.apply(
                "FULLY_CONNECTED", output, *constants, options=schema.FullyConnectedOptionsT()
            )
        else:
            options = schema.Conv2DOptionsT(
                padding=schema.Padding.VALID,
                strideW=layer.stride,
                strideH=layer.stride,
                fusedActivationFunction=schema.ActivationFunctionType.RELU,
            )
            out.apply("CONV_2D", output, *constants, options=options)
    softmax = out.tensor("softmax", (1, 10), "INT8", 1 / 256, -128)
    out.apply("SOFTMAX", softmax, options=schema.SoftmaxOptionsT(beta=1.0))
    out.apply("DEQUANTIZE", out.tensor("scores", (1, 10), "FLOAT32"))
    return out.finish()


def split() -> list[Array]:
    """Training images, held-out images, and the labels of each."""
    digits = load_digits()
    return train_test_split(
        digits.images, digits.target, test_size=0.25, random_state=0, stratify=digits.target
    )


def classify(model: bytes, images: Array) -> Array:
    interpreter = Interpreter(model_content=model)
    interpreter.allocate_tensors()
    answers = []
    for image in images.astype(np.float32):
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image[None])
        interpreter.invoke()
        answers.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    return np.concatenate(answers).argmax(1)


def main() -> None:
    images, held_out, labels, held_out_labels = split()
    model = quantise(train(images, labels), images)
    Path(__file__).with_name("digits.tflite").write_bytes(model)
    right = int((classify(model, held_out) == held_out_labels).sum())
    print(f"{len(model)} bytes; {right} of {len(held_out)} held-out images right")


if __name__ == "__main__":
    main()
