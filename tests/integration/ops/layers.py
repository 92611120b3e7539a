"""Random operands for layers with weights, in each of their number formats."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from ai_edge_litert.schema_py_generated import TensorType

from tests.support import (
    Array,
    Model,
    Quant,
    Tensor,
    numpy_type,
    quantise,
    random_quant,
    random_tensor,
)

ACTIVATIONS = ("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")
# Sums of hundreds of products near 1, added up in another order than the oracle's.
SUM_TOLERANCE = 2e-5


@dataclass(frozen=True)
class Format:
    activations: str
    weights: str
    bias: str
    per_channel: bool = False
    largest_int8: int = 127

    @property
    def options(self) -> dict[str, int]:
        """LiteRT reads a 16-bit layer's bias as int64 unless told otherwise."""
        is_narrow = (self.activations, self.bias) == ("INT16", "INT32")
        return {"quantized_bias_type": TensorType.INT32} if is_narrow else {}


FORMATS = {
    "fp32": Format("FP32", "FP32", "FP32"),
    "uint8": Format("UINT8", "UINT8", "INT32"),
    "int8": Format("INT8", "INT8", "INT32"),
    "int8 per channel": Format("INT8", "INT8", "INT32", per_channel=True),
    "int4": Format("INT8", "INT4", "INT32", per_channel=True),
    "16x8": Format("INT16", "INT8", "INT64", per_channel=True),
    "16x8, narrow bias": Format("INT16", "INT8", "INT32", per_channel=True),
    "dynamic": Format("FP32", "INT8", "FP32"),
    "dynamic per channel": Format("FP32", "INT8", "FP32", per_channel=True),
    "int8, 7-bit weights": Format("INT8", "INT8", "INT32", per_channel=True, largest_int8=64),
    "16x8, 7-bit weights": Format("INT16", "INT8", "INT64", per_channel=True, largest_int8=64),
    "dynamic, 7-bit weights": Format("FP32", "INT8", "FP32", per_channel=True, largest_int8=64),
}


@dataclass
class Layer:
    model: Model
    x: Tensor
    weights: Tensor
    bias: Tensor
    output_quant: Quant | None


def awkward_size(rng: np.random.Generator, most: int) -> int:
    """Often at or beside a multiple of a vector's lanes."""
    if rng.random() < 0.5:
        return int(rng.integers(1, most, endpoint=True))
    return int(np.clip(8 * rng.integers(0, most // 8 + 1) + rng.integers(-1, 2), 1, most))


def clear_of_ties(rng: np.random.Generator, x: Tensor, axes: int) -> list[Array] | None:
    """A large float input whose last `axes` share a scale; None for other types.

    Among very many random values one lies within a float's error of half a step, where either
    rounding is right. These lie on 256 even levels, with both ends present.
    """
    if numpy_type(x.dtype) != np.float32:
        return None
    assert x.shape is not None
    levels = rng.integers(-100, 155, x.shape, endpoint=True)
    levels[..., :2] = -100, 155
    steps = rng.uniform(0.003, 0.006, [*x.shape[:-axes], *[1] * axes])
    return [(levels * steps).astype(np.float32)]


def random_layer(
    rng: np.random.Generator,
    form: Format,
    x_shape: Sequence[int],
    weight_shape: Sequence[int],
    axis: int = 0,
    suffix: str | None = None,
) -> Layer:
    """Outputs are of about unit size, and `axis` is that of the weights' output channels."""
    model = Model(suffix)
    x_quant = random_quant(rng, form.activations, 1.0)
    x = model.input(random_tensor(rng, x_shape, form.activations), x_quant)
    channels = weight_shape[axis]
    reach = 3 / np.sqrt(np.prod(weight_shape) / channels)
    quant = random_quant(
        rng,
        form.weights,
        reach,
        symmetric=form.weights != "UINT8",
        channels=channels if form.per_channel else None,
        axis=axis,
    )
    values = quantise(rng.uniform(-reach, reach, weight_shape), form.weights, quant)
    if form.weights == "INT8":
        values = values.clip(-form.largest_int8, form.largest_int8)
    weights = model.constant(values, quant, dtype=form.weights)
    bias_quant = Quant(x_quant.scales * quant.scales) if x_quant and quant else None
    bias = model.constant(quantise(rng.uniform(-1, 1, channels), form.bias, bias_quant), bias_quant)
    return Layer(model, x, weights, bias, random_quant(rng, form.activations, 3.0))
