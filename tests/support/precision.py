"""Float layers at reduced precision, and what a server must answer for them, by NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.support.dtypes import Array
from tests.support.model import Model
from tests.support.server import Server

# The shapes of x and of the weights, and the narrowest precision that each layer takes.
LAYERS = {
    "one_row": ([1, 256], [70, 256], "int8"),
    "odd_depth": ([23, 131], [33, 131], "int8 alone"),
    "many_rows": ([101, 312], [49, 312], "int8"),
    "pointwise": ([2, 3, 5, 192], [40, 1, 1, 192], "int8"),
    "shallow": ([5, 64], [48, 64], "bf16"),
    "windowed": ([2, 9, 8, 20], [40, 3, 3, 20], "bf16"),
    "grouped": ([1, 6, 5, 16], [36, 3, 3, 8], "bf16"),
    "first": ([1, 8, 8, 3], [16, 3, 3, 3], "fp32"),
    "head": ([4, 256], [2, 256], "fp32"),
}


def as_bf16(values: Array) -> Array:
    """Eight significant bits, with ties to even."""
    fractions, exponents = np.frexp(values)
    return np.asarray(np.ldexp(np.rint(fractions * 256) / 256, exponents))


def product(x: Array, weights: Array) -> Array:
    if weights.ndim == 2:
        return x.astype("f8") @ weights.T
    size, groups = weights.shape[1], x.shape[3] // weights.shape[3]
    padded = np.pad(x.astype("f8"), [(0, 0), *[(size // 2, size // 2)] * 2, (0, 0)])
    windows = np.split(sliding_window_view(padded, (size, size), (1, 2)), groups, 3)
    pairs = zip(windows, np.split(weights, groups), strict=True)
    return np.concatenate([np.einsum("nyxchw,ohwc->nyxo", a, b) for a, b in pairs], 3)


@dataclass
class Layer:
    """relu(x * weights + bias + residual)"""

    path: Path
    narrowest: str
    x: Array
    weights: Array
    bias: Array
    residual: Array

    def expected(self, rounded: Callable[[Array], Array] = lambda values: values) -> Array:
        sums = product(rounded(self.x), rounded(self.weights))
        return np.asarray(np.maximum(sums + self.bias + self.residual, 0))

    def answer(self, server: Server) -> Array:
        return server.infer(self.path.stem, [self.x, self.residual])[0]


def save_layers(folder: Path, rng: np.random.Generator) -> list[Layer]:
    """Each sum has a spread of about 1."""
    layers = []
    for name, (x_shape, shape, narrowest) in LAYERS.items():
        x = rng.standard_normal(x_shape, "f4")
        weights = rng.standard_normal(shape, "f4") / np.float32(np.sqrt(np.prod(shape[1:])))
        bias = rng.standard_normal(shape[0], "f4")
        residual = rng.standard_normal([*x_shape[:-1], shape[0]], "f4")
        m = Model(".json")
        inputs = (m.input(x), weights, bias, m.input(residual))
        if len(shape) == 2:
            m.output(m.op("FULLY_CONNECTED", *inputs, fused_activation_function="RELU"))
        else:
            m.output(m.op("CONV_2D", *inputs, fused_activation_function="RELU", padding="SAME"))
        layers.append(Layer(m.save(folder / f"{name}.json"), narrowest, x, weights, bias, residual))
    return layers


def check_layers(server: Server, layers: list[Layer], precision: str, has_bf16: bool) -> None:
    """Under int8, a layer that cannot take it uses bf16 only if the CPU has that."""
    for layer in layers:
        answer, name = layer.answer(server), layer.path.stem
        if precision == "int8" and layer.narrowest.startswith("int8"):
            # Steps of 3 deviations / 64 and / 127 give a noise of 0.016, of which RELU hides half.
            noise = np.sqrt(np.mean((answer - layer.expected()) ** 2))
            assert 0.002 < noise < 0.018, name
        elif layer.narrowest in ("int8", "bf16") and (precision == "bf16" or has_bf16):
            np.testing.assert_allclose(answer, layer.expected(as_bf16), atol=2e-5, err_msg=name)
        else:
            np.testing.assert_allclose(answer, layer.expected(), atol=1e-4, err_msg=name)
