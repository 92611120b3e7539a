"""The ways in which converters store a layer's weights, against LiteRT."""

from dataclasses import replace
from typing import Any

import numpy as np

from tests.integration.ops.layers import FORMATS, SUM_TOLERANCE, Format, Layer, random_layer
from tests.support import (
    Case,
    Model,
    Quant,
    Sparsity,
    Tensor,
    check,
    covers,
    random_tensor,
    run_litert,
)

DENSE = "FULLY_CONNECTED"
WINDOW = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
# The input's shape, the weights' and their axis of output channels.
SHAPES = {
    DENSE: ([3, 64], [24, 64], 0),
    "CONV_2D": ([2, 5, 6, 16], [24, 3, 3, 16], 0),
    "DEPTHWISE_CONV_2D": ([2, 5, 6, 24], [1, 3, 3, 24], 3),
    "TRANSPOSE_CONV": ([2, 5, 6, 16], [24, 3, 3, 16], 0),
}


def layer_of(rng: np.random.Generator, op: str, form: Format) -> Layer:
    return random_layer(rng, form, *SHAPES[op])


def finished(op: str, layer: Layer, has_bias: bool = True, **options: Any) -> Model:
    operands = [layer.x, layer.weights, *([layer.bias] if has_bias else [])]
    if op != DENSE:
        options |= WINDOW
    if op == "DEPTHWISE_CONV_2D":
        options["depth_multiplier"] = 1
    if op == "TRANSPOSE_CONV":
        operands[:2] = [2, 5, 6, 24], layer.weights, layer.x
    m = layer.model
    m.output(m.op(op, *operands, dtype=layer.x.dtype, quant=layer.output_quant, **options))
    return m


def test_layers_without_a_bias(rng: np.random.Generator) -> None:
    """LiteRT needs a convolution's bias, so it is given one of zeros."""
    cases = []
    for op in SHAPES:
        for name in "fp32", "uint8", "int8 per channel", "16x8", "dynamic per channel":
            layer = layer_of(rng, op, FORMATS[name])
            layer.bias.data[:] = 0
            m = finished(op, layer)
            expected = run_litert(m)
            m.nodes[0].inputs.pop()
            cases.append(Case(m, expected=expected, label=name, atol=SUM_TOLERANCE))
    check(cases)


@covers([DENSE, "CONV_2D", "DEPTHWISE_CONV_2D"], "INT4")
def test_4_bit_weights(rng: np.random.Generator) -> None:
    forms = [FORMATS["int4"], replace(FORMATS["16x8"], weights="INT4")]
    pairs = [(op, form) for op in (DENSE, "CONV_2D") for form in forms]
    pairs += [("DEPTHWISE_CONV_2D", FORMATS["int4"])]
    pairs += [(op, Format("FP32", "INT4", "FP32", True)) for op in (DENSE, "CONV_2D")]
    pairs += [(DENSE, Format("FP32", "INT4", "FP32")), (DENSE, Format("INT8", "INT4", "INT32"))]
    pairs += [(DENSE, Format("INT8", "INT2", "INT32", True))]
    check(Case(finished(op, layer_of(rng, op, form)), atol=SUM_TOLERANCE) for op, form in pairs)


@covers(DENSE, "INT4", oracle="NumPy")
def test_weights_with_a_scale_for_each_block(rng: np.random.Generator) -> None:
    """LiteRT also cuts the input to 8 bits, which we do not: its answer is held only to that."""
    cases = []
    for block in 32, 64:
        layer = layer_of(rng, DENSE, Format("FP32", "INT4", "FP32"))
        scales = rng.integers(8, 64, 24 * 64 // block) / 1024
        layer.weights.quant = Quant(scales, block=block)
        weights = layer.weights.data * scales.repeat(block).reshape(24, 64)
        y = (layer.x.example @ weights.T + layer.bias.data).astype(np.float32)
        m = finished(DENSE, layer)
        cases += [Case(m, expected=[y], atol=SUM_TOLERANCE), Case(m, atol=0.02, kernels="xnnpack")]
    check(cases)


def test_16_bit_float_weights(rng: np.random.Generator) -> None:
    cases = []
    for op in SHAPES:
        layer = layer_of(rng, op, FORMATS["fp32"])
        m = layer.model
        layer.weights, layer.bias = (
            m.op("DEQUANTIZE", t.data.astype(np.float16), dtype="FP32", output_shape=t.shape)
            for t in (layer.weights, layer.bias)
        )
        cases.append(Case(finished(op, layer), atol=SUM_TOLERANCE))
    check(cases)


@covers(DENSE, "INT16")
def test_16_bit_integer_weights(rng: np.random.Generator) -> None:
    check(
        Case(finished(DENSE, layer_of(rng, DENSE, Format("INT16", "INT16", "INT32")), has_bias))
        for has_bias in (True, False) * 3
    )


def test_sparse_weights(rng: np.random.Generator) -> None:
    """A dense layer reads them as they are, and a convolution through DENSIFY."""
    cases = []
    for op, name, layout in [
        (DENSE, "fp32", Sparsity("ds")),
        (DENSE, "fp32", Sparsity("dsd", {1: 4})),
        (DENSE, "int8", Sparsity("dsd", {1: 16})),
        (DENSE, "dynamic", Sparsity("dsd", {1: 16})),
        ("CONV_2D", "fp32", Sparsity("ddds")),
        ("CONV_2D", "int8 per channel", Sparsity("ddds")),
    ]:
        layer = layer_of(rng, op, FORMATS[name])
        weights = layer.weights
        weights.data.reshape(-1, 16)[rng.random(weights.data.size // 16) < 0.6] = 0
        m = finished(op, layer)
        expected = run_litert(m)
        weights.sparsity = layout
        if op != DENSE:
            m.nodes[0].inputs[1] = m.op("DENSIFY", weights, output_shape=weights.shape)
            m.nodes.reverse()
        cases.append(Case(m, expected=expected, label=name, atol=SUM_TOLERANCE))
    check(cases)


def test_shuffled_weights_and_16_bit_outputs(rng: np.random.Generator) -> None:
    cases = []
    for rows in 1, 4:
        m = Model()
        x = m.input(random_tensor(rng, [rows, 48], "UINT8"), Quant(2**-7, 128))
        weights = m.constant(random_tensor(rng, [8000, 48], "UINT8", 0, 127), Quant(0.003, 128))
        bias = m.constant(random_tensor(rng, [8000], "INT32"), Quant(0.003 / 128))
        outputs = [Tensor("INT16", Quant(2**-12)), Tensor("UINT8", x.quant, x.shape)]
        y, _ = m.node(DENSE, x, weights, bias, outputs=outputs, weights_format="SHUFFLED4x16INT8")
        m.output(y)
        cases.append(Case(m))
    plain = random_layer(rng, FORMATS["uint8"], [4000, 48], [24, 48])
    y = plain.model.op(
        DENSE, plain.x, plain.weights, plain.bias, dtype="INT16", quant=Quant(2**-12)
    )
    plain.model.output(y)
    check([*cases, Case(plain.model)])
