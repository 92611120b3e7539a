from typing import Any

import numpy as np
import pytest

from tests.integration.ops.layers import (
    ACTIVATIONS,
    FORMATS,
    SUM_TOLERANCE,
    Format,
    awkward_size,
    clear_of_ties,
    random_layer,
)
from tests.support import Array, Case, Model, Quant, check, covers, random_tensor, refusal

UNIT = {"padding": "SAME", "stride_h": 1, "stride_w": 1}


def random_window(rng: np.random.Generator) -> tuple[list[int], list[int], dict[str, Any]]:
    """An image size, a window that fits it, and the attributes."""
    side = int(rng.choice([1, 3, 3, 5]))
    size = [side, side] if rng.random() < 0.7 else rng.integers(1, 6, 2).tolist()
    stride = [int(rng.choice([1, 1, 2]))] * 2 if rng.random() < 0.7 else rng.integers(1, 4, 2)
    dilation = [1, 1] if rng.random() < 0.7 else rng.integers(1, 4, 2)
    image = [int((k - 1) * d + rng.integers(1, 18)) for k, d in zip(size, dilation, strict=True)]
    attributes = {
        "padding": str(rng.choice(["SAME", "VALID"])),
        "stride_h": int(stride[0]),
        "stride_w": int(stride[1]),
        "dilation_h_factor": int(dilation[0]),
        "dilation_w_factor": int(dilation[1]),
        "fused_activation_function": str(rng.choice(ACTIVATIONS)),
    }
    return image, size, attributes


def conv_case(rng: np.random.Generator, name: str, groups: int = 1) -> Case:
    image, size, attributes = random_window(rng)
    inputs, outputs = awkward_size(rng, 40 // groups), awkward_size(rng, 100 // groups)
    if groups > 3:  # Converters write some depthwise layers so.
        inputs = outputs = 1
    x_shape = [int(rng.integers(1, 3)), *image, inputs * groups]
    layer = random_layer(rng, FORMATS[name], x_shape, [outputs * groups, *size, inputs])
    m = layer.model
    attributes |= FORMATS[name].options
    m.output(
        m.op("CONV_2D", layer.x, layer.weights, layer.bias, quant=layer.output_quant, **attributes)
    )
    return Case(m, label=name, atol=SUM_TOLERANCE)


@covers("CONV_2D", "FP32 UINT8 INT8 INT16 INT4 HYBRID")
def test_conv(rng: np.random.Generator) -> None:
    cases = [conv_case(rng, name) for name in FORMATS for _ in range(10)]
    grouped = ("fp32", "uint8", "int8 per channel", "16x8", "dynamic per channel")
    check(cases + [conv_case(rng, name, groups) for name in grouped for groups in (2, 3, 21)])


@pytest.mark.parametrize(
    ("image", "size", "inputs", "outputs", "groups", "stride"),
    [
        ([33, 5], 1, 70, 130, 1, 1),
        ([23, 7], 1, 200, 50, 1, 2),
        ([12, 41], 3, 250, 24, 1, 1),
        ([9, 9], 3, 21, 70, 2, 1),
    ],
)
def test_layers_large_enough_for_amx(
    rng: np.random.Generator,
    image: list[int],
    size: int,
    inputs: int,
    outputs: int,
    groups: int,
    stride: int,
) -> None:
    cases = []
    for name in "uint8", "int8 per channel", "16x8", "dynamic per channel":
        shapes = [1, *image, inputs * groups], [outputs * groups, size, size, inputs]
        layer = random_layer(rng, FORMATS[name], *shapes)
        m, operands = layer.model, (layer.x, layer.weights, layer.bias)
        attributes = UNIT | {"stride_h": stride, "stride_w": stride}
        m.output(m.op("CONV_2D", *operands, quant=layer.output_quant, **attributes))
        cases.append(Case(m, clear_of_ties(rng, layer.x, 3), label=name, atol=SUM_TOLERANCE))
    check(cases)


def depthwise_case(rng: np.random.Generator, name: str, multiplier: int = 1) -> Case:
    image, size, attributes = random_window(rng)
    channels = awkward_size(rng, 150 // multiplier)
    x_shape = [int(rng.integers(1, 3)), *image, channels]
    layer = random_layer(rng, FORMATS[name], x_shape, [1, *size, channels * multiplier], axis=3)
    m = layer.model
    operands = layer.x, layer.weights, layer.bias
    attributes["depth_multiplier"] = multiplier
    m.output(m.op("DEPTHWISE_CONV_2D", *operands, quant=layer.output_quant, **attributes))
    return Case(m, label=name, atol=SUM_TOLERANCE)


@covers("DEPTHWISE_CONV_2D", "FP32 UINT8 INT8 INT16 INT4 HYBRID")
def test_depthwise(rng: np.random.Generator) -> None:
    names = [name for name in FORMATS if name not in ("dynamic", "16x8, narrow bias")]
    check(depthwise_case(rng, name, m) for name in names for m in [1] * 12 + [2, 5])


def transposed_case(rng: np.random.Generator, name: str) -> Case:
    image, size, attributes = random_window(rng)
    del attributes["dilation_h_factor"], attributes["dilation_w_factor"]
    strides = attributes["stride_h"], attributes["stride_w"]
    reach = [1, 1] if attributes["padding"] == "SAME" else size
    small = [(n - k) // s + 1 for n, k, s in zip(image, reach, strides, strict=True)]
    batch, inputs, outputs = int(rng.integers(1, 3)), awkward_size(rng, 20), awkward_size(rng, 40)
    layer = random_layer(rng, FORMATS[name], [batch, *small, inputs], [outputs, *size, inputs])
    m = layer.model
    shape = np.array([batch, *image, outputs], np.int32)
    operands = shape, layer.weights, layer.x, layer.bias
    output = {"dtype": layer.x.dtype, "quant": layer.output_quant, **FORMATS[name].options}
    m.output(m.op("TRANSPOSE_CONV", *operands, **output, **attributes))
    return Case(m, label=name, atol=SUM_TOLERANCE)


@covers("TRANSPOSE_CONV", "FP32 UINT8 INT8 INT16 HYBRID")
def test_transposed_conv(rng: np.random.Generator) -> None:
    names = [name for name in FORMATS if name not in ("int4", "dynamic")]
    check(transposed_case(rng, name) for name in names for _ in range(8))


def scattered(x: Array, weights: Array, stride: list[int], dilation: list[int]) -> Array:
    """The whole of a transposed convolution, with nothing cut off."""
    spans = [(n - 1) * s + 1 for n, s in zip(x.shape[1:3], stride, strict=True)]
    size = [n + (k - 1) * d for n, k, d in zip(spans, weights.shape[1:3], dilation, strict=True)]
    y = np.zeros([len(x), *size, len(weights)])
    for i, j in np.ndindex(*weights.shape[1:3]):
        window = y[:, i * dilation[0] :, j * dilation[1] :]
        window[:, : spans[0] : stride[0], : spans[1] : stride[1]] += x @ weights[:, i, j].T
    return y


@covers("TRANSPOSE_CONV Convolution2DTransposeBias", "FP32", oracle="NumPy")
def test_transposed_conv_that_finds_its_own_size(rng: np.random.Generator) -> None:
    cases = []
    for index in range(16):
        size, stride = rng.integers(2, 6, 2).tolist(), rng.integers(1, 4, 2).tolist()
        image = rng.integers(3, 9, 2).tolist()
        is_onnx = index % 2
        layer = random_layer(
            rng, FORMATS["fp32"], [1, *image, 5], [3, *size, 5], suffix=".json" if is_onnx else None
        )
        m, strides = layer.model, {"stride_h": stride[0], "stride_w": stride[1]}
        if is_onnx:
            dilation, pads = rng.integers(1, 3, 2).tolist(), rng.integers(0, 2, 4).tolist()
            operands = np.zeros(0, np.int32), layer.weights, layer.x, layer.bias
            spacing = {"dilation_h_factor": dilation[0], "dilation_w_factor": dilation[1]}
            options = {"padding": "VALID", "pads": pads, **strides, **spacing}
            m.output(m.op("TRANSPOSE_CONV", *operands, dtype="FP32", **options))
        else:
            dilation = [1, 1]
            cut = [max(0, k - (n - 1) % s - 1) for k, n, s in zip(size, image, stride, strict=True)]
            pads = [c // 2 for c in cut] + [c - c // 2 for c in cut]
            options = np.array([1, stride[1], stride[0]], "<i4").tobytes()
            operands = layer.x, layer.weights, layer.bias
            m.output(m.op("Convolution2DTransposeBias", *operands, raw_options=options))
        y = scattered(layer.x.example, layer.weights.data, stride, dilation) + layer.bias.data
        y = y[:, pads[0] : y.shape[1] - pads[2], pads[1] : y.shape[2] - pads[3]]
        cases.append(Case(m, expected=[y.astype(np.float32)], atol=SUM_TOLERANCE))
    check(cases)


def test_mixed_signs_and_zero_points_give_plain_sums(rng: np.random.Generator) -> None:
    """As in ONNX's ConvInteger, with a zero point for each channel."""
    cases = []
    for x_type in ("UINT8", "INT8", "INT16"):
        for weight_type in ("UINT8", "INT8"):
            m = Model(".json")
            x, w = (
                random_tensor(rng, [1, 6, 7, 5], x_type),
                random_tensor(rng, [19, 3, 3, 5], weight_type),
            )
            x_zero, w_zeros = int(x.flat[0]), random_tensor(rng, [19], weight_type)
            operands = m.input(x, Quant(1, x_zero)), m.constant(w, Quant(np.ones(19), w_zeros))
            m.output(m.op("CONV_2D", *operands, dtype="INT32", padding="SAME"))
            padded = np.pad(x.astype(np.int64) - x_zero, [(0, 0), (1, 1), (1, 1), (0, 0)])
            windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
            centred = w.astype(np.int64) - w_zeros.reshape(-1, 1, 1, 1)
            sums = np.einsum("nyxcij,oijc->nyxo", windows, centred)
            cases.append(Case(m, expected=[sums.astype(np.int32)]))
    check(cases)


def test_large_images_run_in_bands(rng: np.random.Generator) -> None:
    """Expand, depthwise, project and add, on tensors large enough to run depth first."""
    cases = []
    for name, stride in ("fp32", 1), ("fp32", 2), ("int8 per channel", 1), ("uint8", 2):
        form, side = FORMATS[name], 75 if name == "fp32" else 151
        m = (first := random_layer(rng, form, [2, side, side, 8], [48, 1, 1, 8])).model
        y = m.op("CONV_2D", first.x, first.weights, first.bias, quant=first.output_quant, **UNIT)
        for op, shape, axis, step in (
            ("DEPTHWISE_CONV_2D", [1, 3, 3, 48], 3, stride),
            ("CONV_2D", [8, 1, 1, 48], 0, 1),
        ):
            layer = random_layer(rng, form, [1], shape, axis)
            weights = m.constant(layer.weights.data, layer.weights.quant)
            quant = Quant(y.quant.scales * weights.quant.scales) if y.quant else None
            bias = m.constant(layer.bias.data, quant)
            options = {**UNIT, "stride_h": step, "stride_w": step}
            y = m.op(op, y, weights, bias, quant=layer.output_quant, **options)
        m.output(m.op("ADD", y, first.x) if stride == 1 else y)
        # Each of the layers may round one step differently, and the later ones weigh those steps.
        cases.append(Case(m, label=name, atol=SUM_TOLERANCE, steps=4))
    check(cases)


@pytest.mark.parametrize(
    ("op", "form", "weight_shape", "complaint"),
    [
        ("CONV_2D", FORMATS["fp32"], [4, 3, 3, 4], "does not suit"),
        ("DEPTHWISE_CONV_2D", FORMATS["fp32"], [1, 3, 3, 4], "does not suit"),
        ("CONV_2D", Format("INT8", "FP32", "INT32"), [4, 3, 3, 6], "is FP32"),
        ("CONV_2D", Format("FP32", "FP32", "INT32"), [4, 3, 3, 6], "is INT32"),
    ],
)
def test_operands_that_do_not_fit_are_named(
    rng: np.random.Generator, op: str, form: Format, weight_shape: list[int], complaint: str
) -> None:
    layer = random_layer(rng, form, [1, 5, 5, 6], weight_shape)
    layer.model.output(layer.model.op(op, layer.x, layer.weights, layer.bias, **UNIT))
    message = refusal(layer.model)
    assert complaint in message
    assert f"'{layer.weights.name}'" in message or f"'{layer.bias.name}'" in message


def test_wide_float_layers_in_tiles(rng: np.random.Generator) -> None:
    """3 by 3 layers with enough channels for Winograd's method, against float64."""
    cases = []
    for side, inputs, outputs in (3, 16, 5), (7, 200, 130), (9, 33, 17), (30, 24, 70), (17, 64, 64):
        for pad in 0, 1:
            shape = [2, side, side + 3, inputs]
            layer = random_layer(rng, FORMATS["fp32"], shape, [outputs, 3, 3, inputs])
            m, options = layer.model, {**UNIT, "padding": "SAME" if pad else "VALID"}
            m.output(m.op("CONV_2D", layer.x, layer.weights, layer.bias, **options))
            padded = np.pad(layer.x.example.astype(float), [(0, 0), (pad, pad), (pad, pad), (0, 0)])
            windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
            y = np.tensordot(windows, layer.weights.data, ([4, 5, 3], [1, 2, 3])) + layer.bias.data
            cases.append(Case(m, expected=[y.astype(np.float32)], atol=SUM_TOLERANCE))
    check(cases)
