"""What exporters write, against ONNX Runtime, with the passes on and off."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from tests import support
from tests.support import Array, Server, random_tensor
from tests.support.onnx_graphs import Graph, steps_of
from tests.support.oracle import difference

ARITHMETIC = "POW SQRT MEAN ERF TANH SUB DIV LOGISTIC HARD_SIGMOID"
BUILDERS = {}


@dataclass
class Expected:
    """How many steps of each operator run once the passes are done; `gone` have none."""

    counts: dict[str, int]
    gone: str = ""
    tolerance: float = 2e-5


Builder = Callable[..., Expected]
Built = tuple[dict[str, tuple[Path, Graph, Expected]], dict[str, Server]]


def case(*variants) -> Callable[[Builder], Builder]:
    def register(build: Builder) -> Builder:
        for variant in variants or [None]:
            name = build.__name__ + ("" if variant is None else f"_{variant}")
            BUILDERS[name] = (build, () if variant is None else (variant,))
        return build

    return register


def conv(
    g: Graph,
    rng: np.random.Generator,
    x: str,
    inputs: int,
    outputs: int,
    size: int = 3,
    group: int = 1,
    axes: int = 2,
    **attributes,
) -> str:
    weights = random_tensor(rng, [outputs, inputs // group, *[size] * axes]) / np.float32(size)
    attributes.setdefault("pads", [size // 2] * 2 * axes)
    return g.op("Conv", x, weights, random_tensor(rng, [outputs]), group=group, **attributes)


def batch_norm(g: Graph, rng: np.random.Generator, x: str, channels: int) -> str:
    parts = [random_tensor(rng, [channels]) for _ in range(3)]
    return g.op("BatchNormalization", x, *parts, random_tensor(rng, [channels], "FP32", 0.5, 2))


def image(g: Graph, rng: np.random.Generator, *sizes) -> str:
    return g.input(random_tensor(rng, [2, 3, *(sizes or [12, 10])]), free=[0])


# ---- Layout and batch norm ----


@case()
def classifier(g: Graph, rng: np.random.Generator) -> Expected:
    x = g.op("Pad", conv(g, rng, image(g, rng), 3, 3), [0, 0, 1, 2, 0, 0, 2, 1], 0.0)
    x = g.op("Relu", batch_norm(g, rng, g.op("Conv", x, random_tensor(rng, [8, 3, 3, 3])), 8))
    x = g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
    y = g.op("Clip", batch_norm(g, rng, conv(g, rng, x, 8, 16, group=8), 16), 0.0, 6.0)
    gate = g.op("HardSigmoid", conv(g, rng, g.op("GlobalAveragePool", y), 16, 16, 1))
    x = g.op("Add", x, conv(g, rng, g.op("Mul", y, gate), 16, 8, group=2))
    x = g.op("PRelu", x, random_tensor(rng, [8, 1, 1]))
    x = g.op("ReduceMean", x, axes=[2, 3], keepdims=0)
    x = g.op("Gemm", x, random_tensor(rng, [8, 5]), random_tensor(rng, [5]), alpha=0.5)
    g.output(batch_norm(g, rng, x, 5))
    return Expected({"TRANSPOSE": 1, "MUL": 1}, "PAD RELU RELU6")


@case("scales", "sizes")
def detector(g: Graph, rng: np.random.Generator, resized_by: str) -> Expected:
    x = conv(g, rng, image(g, rng), 3, 8)
    x = g.op("Mul", x, g.op("Sigmoid", x))
    a, b = g.ops(2, "Split", x, [3, 5], axis=1)
    small = g.op("AveragePool", b, kernel_shape=[2, 2], strides=[2, 2])
    if resized_by == "scales":
        large = g.op("Resize", small, "", [1.0, 1.0, 2.0, 2.0], mode="nearest")
    else:
        sizes = g.op("Concat", g.op("Shape", small, end=2), g.op("Shape", a, start=2), axis=0)
        large = g.op("Resize", small, "", "", sizes, mode="linear")
    x = g.op("Concat", a, large, g.op("Slice", x, [1], [7], [-3], [2]), axis=1)
    x = g.op("InstanceNormalization", x, random_tensor(rng, [11]), random_tensor(rng, [11]))
    x = g.op("Pad", x, [0, 0, 1, 0, 0, 0, 0, 2], mode="reflect")
    weights = random_tensor(rng, [11, 4, 3, 3])
    x = g.op("ConvTranspose", x, weights, strides=[2, 2], pads=[1] * 4, output_padding=[1, 0])
    g.output(g.op("Softmax", x, axis=1))
    return Expected({"TRANSPOSE": 2, "LOGISTIC": 0, "SWISH": 0})


@case()
def channels_last(g: Graph, rng: np.random.Generator) -> Expected:
    """As converted from TensorFlow: the model's own transposes cancel ours."""
    x = g.op("Transpose", g.input(random_tensor(rng, [1, 6, 7, 3])), perm=[0, 3, 1, 2])
    x = g.op("Mul", conv(g, rng, x, 3, 4), random_tensor(rng, [1, 4, 1, 1]))
    g.output(g.op("Transpose", g.op("Add", x, random_tensor(rng, [4, 1, 1])), perm=[0, 2, 3, 1]))
    return Expected({"CONV_2D": 1}, "TRANSPOSE MUL ADD")


@case(1, 3)
def other_ranks(g: Graph, rng: np.random.Generator, axes: int) -> Expected:
    x = conv(g, rng, image(g, rng, *[6] * axes), 3, 4, axes=axes, dilations=[2] * axes)
    x = conv(g, rng, g.op("LeakyRelu", x), 4, 4, group=4 if axes == 1 else 1, axes=axes)
    weights = random_tensor(rng, [4, 3, *[3] * axes])
    g.output(g.op("ConvTranspose", x, weights, strides=[2] * axes, group=2 if axes == 1 else 1))
    return Expected({"TRANSPOSE": 2}, tolerance=1e-4)


@case()
def shared_weights(g: Graph, rng: np.random.Generator) -> Expected:
    """Nothing may be reordered or scaled in place under another reader."""
    x, weights = image(g, rng), g.constant(random_tensor(rng, [3, 3, 3, 3]))
    twin = g.op("Identity", random_tensor(rng, [3, 3, 1, 1]))
    for kernel in weights, weights, twin, twin:
        x = batch_norm(g, rng, g.op("Conv", x, kernel), 3)
    y, matrix = conv(g, rng, x, 3, 3), g.constant(random_tensor(rng, [6, 6]))
    g.output(g.op("MatMul", g.op("Mul", g.op("MatMul", x, matrix), 0.5), matrix))
    g.output(g.op("Mul", y, 2.0), y, weights)
    return Expected({"CONV_2D": 5}, tolerance=1e-4)


@case("infinite", "overflowing")
def extreme_factor(g: Graph, rng: np.random.Generator, kind: str) -> Expected:
    """In the weights, it would meet an input of zero."""
    x = g.input(np.array([[1e-10, 0]], np.float32))
    y = g.op("MatMul", x, random_tensor(rng, [2, 3], "FP32", 1e10, 2e10))
    g.output(g.op("Mul", y, math.inf if kind == "infinite" else 1e30))
    return Expected({"MUL": 1})


@case()
def failing_branch_that_is_not_taken(g: Graph, rng: np.random.Generator) -> Expected:
    x, sound, faulty = g.input(random_tensor(rng, [2])), Graph(prefix="a"), Graph(prefix="b")
    sound.output(sound.op("Neg", x), dtype="f4")
    faulty.output(faulty.op("Gather", [1.0, 2.0], [0, 5]), dtype="f4")
    taken = g.input(np.array(True))
    g.output(g.op("If", taken, then_branch=sound.proto, else_branch=faulty.proto))
    return Expected({})


# ---- Norms and activations ----


@case("pow", "product", "positive_axis", "rms")
def norm(g: Graph, rng: np.random.Generator, form: str) -> Expected:
    x, axes = g.input(random_tensor(rng, [2, 5, 24])), [2] if form == "positive_axis" else [-1]
    d = x if form == "rms" else g.op("Sub", x, g.op("ReduceMean", x, axes=axes))
    square = g.op("Mul", d, d) if form == "product" else g.op("Pow", d, 2.0)
    root = g.op("Sqrt", g.op("Add", g.op("ReduceMean", square, axes=axes), 1e-3))
    y = g.op("Mul", d, g.op("Div", 1.0, root)) if form == "rms" else g.op("Div", d, root)
    y = g.op("Mul", random_tensor(rng, [24]), y)
    g.output(y if form == "rms" else g.op("Add", y, random_tensor(rng, [24])))
    return Expected({"RMS_NORM" if form == "rms" else "LAYER_NORM": 1}, ARITHMETIC + " MUL ADD")


@case()
def norm_over_another_axis(g: Graph, rng: np.random.Generator) -> Expected:
    x = g.input(random_tensor(rng, [2, 5, 24]))
    d = g.op("Sub", x, g.op("ReduceMean", x, axes=[1]))
    spread = g.op("ReduceMean", g.op("Pow", d, 2.0), axes=[1])
    g.output(g.op("Div", d, g.op("Sqrt", g.op("Add", spread, 1e-3))))
    return Expected({}, "LAYER_NORM RMS_NORM")


@case("erf", "half_first", "half_gate", "tanh", "other_constant")
def gelu(g: Graph, rng: np.random.Generator, form: str) -> Expected:
    x = g.input(random_tensor(rng, [3, 40], "FP32", -4, 4))
    if form == "tanh":
        cubic = g.op("Add", x, g.op("Mul", 0.044715, g.op("Pow", x, 3.0)))
        curve = g.op("Tanh", g.op("Mul", math.sqrt(2 / math.pi), cubic))
    else:
        curve = g.op("Erf", g.op("Div", x, 1.41 if form == "other_constant" else math.sqrt(2)))
    gate = g.op("Add", curve, 1.0)
    a, b, c = {"half_first": (0.5, x, gate), "half_gate": (0.5, gate, x)}.get(form, (x, gate, 0.5))
    g.output(g.op("Mul", c, g.op("Mul", a, b)))
    if form == "other_constant":
        return Expected({}, "GELU")
    return Expected({"GELU": 1}, ARITHMETIC + " MUL ADD")


@case("fixed", "free")
def norm_of_one_value_with_a_longer_gain(g: Graph, rng: np.random.Generator, size: str) -> Expected:
    x = g.input(random_tensor(rng, [2, 1]), free=[1] if size == "free" else [])
    root = g.op("Sqrt", g.op("Add", g.op("ReduceMean", g.op("Mul", x, x), axes=[-1]), 1e-3))
    g.output(g.op("Mul", g.op("Div", x, root), random_tensor(rng, [5])))
    return Expected({"RMS_NORM": 1, "MUL": 1})


@case()
def norm_with_almost_a_square(g: Graph, rng: np.random.Generator) -> Expected:
    """A negative number has no such power."""
    x = g.input(random_tensor(rng, [2, 9]))
    spread = g.op("ReduceMean", g.op("Pow", x, 2.00001), axes=[-1])
    g.output(g.op("Div", x, g.op("Sqrt", g.op("Add", spread, 1e-3))))
    return Expected({}, "RMS_NORM")


@case()
def activations_of_extremes(g: Graph, _: np.random.Generator) -> Expected:
    x = g.input(np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 0], np.float32))
    erf = g.op("Add", g.op("Erf", g.op("Div", x, math.sqrt(2))), 1.0)
    g.output(g.op("Mul", g.op("Mul", x, erf), 0.5))
    g.output(g.op("Mul", x, g.op("HardSigmoid", x, alpha=1 / 6)))
    g.output(g.op("Mul", x, g.op("Sigmoid", x)))
    return Expected({"GELU": 1, "HARD_SWISH": 1, "SWISH": 1})


@case("layer", "rms")
def norm_of_extremes(g: Graph, _: np.random.Generator, form: str) -> Expected:
    rows = [[np.nan, 1, 2], [np.inf, 1, 2], [-np.inf, np.inf, 2], [1e30, -1e30, 2], [0, 0, 0]]
    x = g.input(np.array(rows, np.float32))
    d = x if form == "rms" else g.op("Sub", x, g.op("ReduceMean", x, axes=[-1]))
    spread = g.op("ReduceMean", g.op("Mul", d, d), axes=[-1])
    g.output(g.op("Div", d, g.op("Sqrt", g.op("Add", spread, 0.0))))
    return Expected({}, "SQRT")


@case()
def hard_swish(g: Graph, rng: np.random.Generator) -> Expected:
    x = g.input(random_tensor(rng, [3, 40], "FP32", -4, 4))
    g.output(*(g.op("Mul", x, g.op("HardSigmoid", x, alpha=alpha)) for alpha in (1 / 6, 0.2)))
    return Expected({"HARD_SWISH": 1, "HARD_SIGMOID": 1})


@case()
def runtime_operators(g: Graph, rng: np.random.Generator) -> Expected:
    x, vector = g.input(random_tensor(rng, [2, 3, 8])), lambda: random_tensor(rng, [8])
    theirs = {"domain": "com.microsoft"}
    y = g.op("FastGelu", g.op("BiasGelu", x, vector(), **theirs), vector(), **theirs)
    y = g.op("QuickGelu", g.op("Gelu", y, **theirs), **theirs)
    g.output(g.op("SkipLayerNormalization", y, x, vector(), vector(), vector(), **theirs))
    return Expected({"GELU": 3, "LAYER_NORM": 1})


# ---- Attention ----


def dense(g: Graph, rng: np.random.Generator, x: str, inputs: int, outputs: int) -> str:
    y = g.op("MatMul", x, random_tensor(rng, [inputs, outputs]) / np.float32(3))
    return g.op("Add", random_tensor(rng, [outputs]), y)


@case("bert", "sdpa", "where", "unmasked")
def attention(g: Graph, rng: np.random.Generator, form: str) -> Expected:
    x = g.input(random_tensor(rng, [2, 7, 24]), free=[0, 1])
    seen = np.arange(7) < np.array([7, 0 if form == "sdpa" else 4]).reshape(2, 1, 1, 1)
    seen = g.input(seen, free=[0, 3])
    q, k, v = (
        g.op("Transpose", g.op("Reshape", dense(g, rng, x, 24, 24), [0, 0, 3, 8]), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    if form == "sdpa":
        size = g.op("Cast", g.op("Slice", g.op("Shape", q), [-1], [2**62]), to=1)
        factor = g.op("Sqrt", g.op("Div", [1.0], g.op("Sqrt", size)))
        scores = g.op("MatMul", g.op("Mul", q, factor), g.op("Mul", k, factor))
    else:
        scores = g.op("Div", g.op("MatMul", q, k), math.sqrt(8))
    if form == "where":
        scores = g.op("Where", seen, scores, float(np.finfo("f4").min))
    elif form != "unmasked":
        lowest = -math.inf if form == "sdpa" else -1e4
        scores = g.op("Add", scores, g.op("Where", seen, 0.0, lowest))
    shares = g.op("Softmax", scores, axis=-1)
    if form == "sdpa":
        shares = g.op("Where", g.op("IsNaN", shares), 0.0, shares)
    y = g.op("Transpose", g.op("MatMul", shares, v), perm=[0, 2, 1, 3])
    g.output(g.op("Reshape", y, [0, 0, 24]))
    return Expected({"ATTENTION": 1}, "TRANSPOSE SOFTMAX BATCH_MATMUL ADD")


LOWEST = float(np.finfo("f4").min)
FUSED = Expected({"ATTENTION": 1}, "SOFTMAX BATCH_MATMUL")
Shapes = tuple[list[int], list[int], list[int]]
USUAL: Shapes = [2, 3, 5, 4], [2, 3, 4, 6], [2, 3, 6, 7]


def product(g: Graph, rng: np.random.Generator, shapes: Shapes = USUAL) -> tuple[str, str]:
    """The scores, and the values."""
    q, k, v = (g.input(random_tensor(rng, shape)) for shape in shapes)
    return g.op("MatMul", q, k), v


def attend(g: Graph, scores: str, v: str) -> Expected:
    g.output(g.op("MatMul", g.op("Softmax", scores, axis=-1), v))
    return FUSED


BROADCASTS: dict[str, tuple[Shapes, list[int]]] = {
    "mask_of_rows": (USUAL, [2, 1, 5, 1]),
    "scalar_mask": (USUAL, []),
    "one_batch_of_queries": (([1, 3, 5, 4], [2, 3, 4, 6], [2, 3, 6, 7]), [6]),
    "one_head_of_queries": (([2, 1, 5, 4], [2, 3, 4, 6], [1, 3, 6, 7]), [6]),
    "more_values": (([1, 1, 5, 4], [1, 1, 4, 6], [2, 3, 6, 7]), [6]),
    "mask_adds_heads": (([1, 1, 5, 4], [1, 1, 4, 6], [1, 1, 6, 7]), [2, 3, 1, 6]),
    "mask_adds_queries": (([2, 3, 1, 4], [2, 3, 4, 6], [2, 3, 6, 7]), [30, 6]),
    "mask_adds_keys": (([2, 3, 5, 4], [2, 3, 4, 1], [2, 3, 6, 7]), [5, 6]),
    "no_keys": (([2, 3, 5, 4], [2, 3, 4, 0], [2, 3, 0, 7]), [1]),
    "no_size": (([2, 3, 5, 0], [2, 3, 0, 6], [2, 3, 6, 7]), [6]),
    "three_axes": (([2, 5, 4], [2, 4, 6], [2, 6, 7]), [2, 1, 6]),
}


@case(*BROADCASTS)
def attention_with(g: Graph, rng: np.random.Generator, form: str) -> Expected:
    shapes, mask_shape = BROADCASTS[form]
    scores, v = product(g, rng, shapes)
    mask = np.resize(np.array([-1e30, 0, 1, 0, -np.inf, 0, 2], np.float32), mask_shape)
    return attend(g, g.op("Add", scores, g.input(mask)), v)


@case("kept", "dropped")
def attention_that_hides_nan(g: Graph, rng: np.random.Generator, sense: str) -> Expected:
    """Unlike a sum, Where is not spoilt by what lies in the padding."""
    scores, v = product(g, rng)
    list(g.feed.values())[1][..., 4:] = np.nan
    seen = np.arange(6) < 4
    if sense == "kept":
        return attend(g, g.op("Where", g.input(seen), scores, LOWEST), v)
    return attend(g, g.op("Where", g.input(~seen), -1e4, scores), v)


@case("swallowed", "replaced")
def attention_with_two_masks(g: Graph, rng: np.random.Generator, form: str) -> Expected:
    """They cannot be added to each other first."""
    scores, v = product(g, rng)
    scores = g.op("Add", scores, g.input(np.full([6], LOWEST, np.float32)))
    if form == "swallowed":
        return attend(g, g.op("Add", scores, g.input(np.full([6], -LOWEST, np.float32))), v)
    return attend(g, g.op("Where", g.input(np.zeros([5, 1], bool)), scores, LOWEST), v)


@case()
def guarded_attention_passes_on_nan_values(g: Graph, rng: np.random.Generator) -> Expected:
    scores, v = product(g, rng)
    g.feed[v][0, 1, 2, 3] = np.nan
    mask = np.array([[0], [-np.inf], [0], [0], [0]], np.float32)
    shares = g.op("Softmax", g.op("Add", scores, g.input(mask)), axis=-1)
    g.output(g.op("MatMul", g.op("Where", g.op("IsNaN", shares), 0.0, shares), v))
    return FUSED


@case("bhqd,bhkd->bhqk", "ibnd,jbnd->bnij", "abcd,abed->ec")
def einsum(g: Graph, rng: np.random.Generator, equation: str) -> Expected:
    a, b = (g.input(random_tensor(rng, [3, 3, 3, 5])) for _ in range(2))
    g.output(g.op("Einsum", a, b, equation=equation))
    return Expected({"BATCH_MATMUL": 1}, "ONNX_EINSUM")


# ---- Quantisation ----


def activation(dtype: str, scale: float) -> list[Any]:
    return [scale, np.array(120 if dtype == "uint8" else -7, dtype)]


def qdq(g: Graph, x: str, dtype: str, scale: float) -> str:
    parameters = activation(dtype, scale)
    return g.op("DequantizeLinear", g.op("QuantizeLinear", x, *parameters), *parameters)


def weights_and_bias(
    g: Graph, rng: np.random.Generator, shape: list[int], axis: int, input_scale: float
) -> tuple[str, str]:
    scales = random_tensor(rng, [shape[axis]], "FP32", 0.001, 0.002)
    zeros = np.zeros(shape[axis], np.int8)
    weights = random_tensor(rng, shape, "INT8")
    bias = random_tensor(rng, [shape[axis]], "INT32")
    return (
        g.op("DequantizeLinear", weights, scales, zeros, axis=axis),
        g.op("DequantizeLinear", bias, scales * np.float32(input_scale), axis=0),
    )


@case("uint8", "int8")
def static_qdq(g: Graph, rng: np.random.Generator, dtype: str) -> Expected:
    x = qdq(g, image(g, rng), dtype, 0.01)
    x = g.op("Conv", x, *weights_and_bias(g, rng, [8, 3, 3, 3], 0, 0.01), pads=[1] * 4)
    x = qdq(g, g.op("Relu", x), dtype, 0.02)
    y = g.op("Conv", x, *weights_and_bias(g, rng, [8, 1, 3, 3], 0, 0.02), pads=[1] * 4, group=8)
    x = qdq(g, g.op("Add", x, qdq(g, y, dtype, 0.015)), dtype, 0.03)
    x = qdq(g, g.op("MaxPool", x, kernel_shape=[2, 2]), dtype, 0.03)
    x = qdq(g, g.op("Flatten", qdq(g, g.op("GlobalAveragePool", x), dtype, 0.01)), dtype, 0.01)
    g.output(qdq(g, g.op("Gemm", x, *weights_and_bias(g, rng, [8, 5], 1, 0.01)), dtype, 0.01))
    return Expected({"QUANTIZE": 1, "DEQUANTIZE": 1}, "RELU", 0.0101)


@case()
def quantised_table(g: Graph, rng: np.random.Generator) -> Expected:
    table = g.op("DequantizeLinear", random_tensor(rng, [9, 4], "INT8"), 0.5, np.int8(3))
    g.output(g.op("Gather", table, g.input(np.array([[8, -1, 0]]))))
    return Expected({"GATHER": 1, "DEQUANTIZE": 1})


@case()
def trained_with_fake_quantisation(g: Graph, rng: np.random.Generator) -> Expected:
    """The weights are floats that the graph quantises, and the bias stays a float."""
    weights = qdq(g, random_tensor(rng, [4, 3, 3, 3]), "int8", 0.01)
    y = g.op("Conv", qdq(g, image(g, rng), "int8", 0.01), weights, random_tensor(rng, [4]))
    g.output(qdq(g, y, "int8", 0.05))
    return Expected({"QUANTIZE": 1, "DEQUANTIZE": 1}, tolerance=0.0501)


@case("coarse", "at_the_limit")
def awkward_bias(g: Graph, _: np.random.Generator, kind: str) -> Expected:
    """One is finer than a unit of the sums, and one leaves them no room."""
    x = qdq(
        g, g.input(np.array([[0.0] * 4 if kind == "coarse" else [100.0] * 4], "f4")), "int8", 1.0
    )
    step, bias, scale = (1.0, 0.4, 0.01) if kind == "coarse" else (2.0**-24, 127.9999, 1.5)
    weights = g.op("DequantizeLinear", np.full([4, 2], 100, np.int8), step)
    g.output(qdq(g, g.op("Gemm", x, weights, [bias] * 2), "int8", scale))
    return Expected({"FULLY_CONNECTED": 1})


@case()
def bias_in_other_units(g: Graph, _: np.random.Generator) -> Expected:
    """Rounded to the units of the sums, it would cross a tie."""
    x = g.op("DequantizeLinear", g.input(np.zeros([1, 4], np.int8)), 0.3)
    weights = g.op("DequantizeLinear", np.ones([4, 2], np.int8), 0.3)
    y = g.op("Gemm", x, weights, g.op("DequantizeLinear", np.full(2, 498, np.int32), 0.001))
    g.output(g.op("QuantizeLinear", y, 1.0, np.int8(0)))
    return Expected({"FULLY_CONNECTED": 1})


@case("Relu", "LeakyRelu", "HardSwish")
def quantised_activation(g: Graph, _: np.random.Generator, op: str) -> Expected:
    """Exact for every byte, which rounding twice in fixed point is not."""
    x = g.input(np.arange(-128, 128, dtype=np.int8).reshape(2, 4, 8, 4))
    y = g.op(op, g.op("DequantizeLinear", x, *activation("int8", 0.0147)))
    g.output(g.op("QuantizeLinear", y, *activation("int8", 0.0309)))
    return Expected({"BYTE_LOOKUP": 1}, "QUANTIZE DEQUANTIZE")


@case()
def clamped_integer_sums(g: Graph, rng: np.random.Generator) -> Expected:
    x = g.input(random_tensor(rng, [4, 6], "UINT8"))
    g.output(g.op("Relu", g.op("MatMulInteger", x, random_tensor(rng, [6, 5], "INT8"))))
    return Expected({"RELU": 1})


@case()
def quantised_values_are_plain_integers(g: Graph, rng: np.random.Generator) -> Expected:
    stored = g.op("QuantizeLinear", g.input(random_tensor(rng, [9])), *activation("uint8", 0.25))
    g.output(g.op("Add", stored, stored), g.op("DequantizeLinear", stored, 3.0, np.uint8(1)))
    return Expected({"QUANTIZE": 1})


@case()
def qlinear_operators(g: Graph, rng: np.random.Generator) -> Expected:
    def per_channel(shape: list[int], axis: int) -> tuple[Array, Array, Array]:
        scales = random_tensor(rng, [shape[axis]], "FP32", 0.001, 0.002)
        return random_tensor(rng, shape, "INT8"), scales, np.zeros(shape[axis], np.int8)

    a, b, theirs = activation("uint8", 0.01), activation("uint8", 0.02), {"domain": "com.microsoft"}
    x = g.op("QuantizeLinear", image(g, rng), *a)
    bias = random_tensor(rng, [8], "INT32")
    x = g.op("QLinearConv", x, *a, *per_channel([8, 3, 3, 3], 0), *b, bias)
    x = g.op("QLinearAdd", x, *b, g.op("QLinearLeakyRelu", x, *b, *a, **theirs), *a, *b, **theirs)
    x = g.op("QLinearMul", x, *b, x, *b, *b, **theirs)
    x = g.op("Flatten", g.op("QLinearGlobalAveragePool", x, *b, *a, **theirs))
    x = g.op("QLinearMatMul", x, *a, *per_channel([8, 6], 1), *a)
    x = g.op("QGemm", x, *a, *per_channel([8, 6], 0), bias, *a, transB=1, **theirs)
    g.output(g.op("DequantizeLinear", g.op("QLinearSigmoid", x, *a, *a, **theirs), *a))
    return Expected({"QUANTIZE": 2, "DEQUANTIZE": 2}, tolerance=0.0101)


@case("per_tensor", "per_channel", "unsigned")
def dynamic_quantisation(g: Graph, rng: np.random.Generator, form: str) -> Expected:
    shape, dtype = [] if form == "per_tensor" else [12], "UINT8" if form == "unsigned" else "INT8"
    x, scale, zero = g.ops(3, "DynamicQuantizeLinear", g.input(random_tensor(rng, [2, 5, 20])))
    weights, zeros = random_tensor(rng, [20, 12], dtype), random_tensor(rng, shape, dtype, 0, 9)
    sums = g.op("Cast", g.op("MatMulInteger", x, weights, zero, zeros), to=1)
    y = g.op("Mul", sums, g.op("Mul", scale, random_tensor(rng, shape, "FP32", 0.001, 0.002)))
    g.output(g.op("Add", y, random_tensor(rng, [12])))
    return Expected({"FULLY_CONNECTED": 1}, "ONNX_DYNAMIC_QUANTIZE_LINEAR MUL ADD CAST")


@case()
def dynamic_convolutions(g: Graph, rng: np.random.Generator) -> Expected:
    x = image(g, rng)
    for _ in range(2):
        x, scale, zero = g.ops(3, "DynamicQuantizeLinear", x)
        sums = g.op("ConvInteger", x, random_tensor(rng, [3, 3, 3, 3], "UINT8"), zero, np.uint8(99))
        x = g.op("Mul", g.op("Cast", sums, to=1), g.op("Mul", scale, 0.01))
    g.output(x)
    return Expected({"TRANSPOSE": 2})


@case()
def integer_sums(g: Graph, rng: np.random.Generator) -> Expected:
    x, zero = (
        g.input(random_tensor(rng, [1, 600, 4, 4], "UINT8", 200, 255)),
        g.input(np.array(3, "u1")),
    )
    kernel = random_tensor(rng, [2, 600, 3, 3], "UINT8", 200, 255)
    g.output(g.op("ConvInteger", x, kernel, zero, np.uint8(5), pads=[1] * 4))
    g.output(g.op("MatMulInteger", x, random_tensor(rng, [4, 3], "INT8"), zero))
    return Expected({"CONV_2D": 1, "FULLY_CONNECTED": 1}, tolerance=0)


def sizes_of(g: Graph, x: str, *parts: int | list[int]) -> str:
    """Each part is an axis of `x`, or a list of sizes."""
    shape = g.op("Shape", x)
    listed = [p if isinstance(p, list) else g.op("Slice", shape, [p], [p + 1]) for p in parts]
    return g.op("Concat", *listed, axis=0)


def projected_heads(g: Graph, rng: np.random.Generator, x: str) -> str:
    y = g.op("MatMul", x, random_tensor(rng, [6, 6]))
    return g.op("Transpose", g.op("Reshape", y, sizes_of(g, y, 0, 1, [2, 3])), perm=[0, 2, 1, 3])


@case("folded", "sdpa", "flattened")
def exported_attention(g: Graph, rng: np.random.Generator, form: str) -> Expected:
    x = g.input(random_tensor(rng, [2, 5, 6]), free=[0, 1])
    q, k, v = (projected_heads(g, rng, x) for _ in range(3))
    flags = g.input(np.float32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]]), free=[0, 1])
    whole = g.op("Expand", g.op("Unsqueeze", flags, [1, 2]), sizes_of(g, x, 0, [1], 1, 1))
    mask = g.op("Mul", g.op("Sub", whole, 1.0), 1e4)
    if form == "folded":
        q, k, v = (g.op("Reshape", y, sizes_of(g, x, [-1], 1, [3])) for y in (q, k, v))
        scores = g.op("MatMul", q, g.op("Transpose", k, perm=[0, 2, 1]))
        scores = g.op("Add", g.op("Reshape", scores, sizes_of(g, x, 0, [2], 1, 1)), mask)
        shares = g.op("Softmax", g.op("Reshape", scores, sizes_of(g, x, [-1], 1, 1)))
        y = g.op("Reshape", g.op("MatMul", shares, v), sizes_of(g, x, 0, [2], 1, [3]))
    elif form == "sdpa":
        root = g.op("Pow", g.op("Cast", sizes_of(g, q, 3), to=1), -0.25)
        k = g.op("Transpose", g.op("Reshape", k, sizes_of(g, k, [-1], 2, 3)), perm=[0, 2, 1])
        k = g.op("Reshape", k, sizes_of(g, x, 0, [2, 3], 1))
        scores = g.op("MatMul", g.op("Mul", q, root), g.op("Mul", k, root))
        y = g.op("MatMul", g.op("Softmax", g.op("Add", scores, mask)), v)
    else:
        scores = g.op("Add", g.op("MatMul", q, g.op("Transpose", k, perm=[0, 1, 3, 2])), mask)
        shares = g.op("Softmax", g.op("Flatten", scores, axis=3))
        y = g.op("MatMul", g.op("Reshape", shares, g.op("Shape", scores)), v)
    g.output(g.op("Transpose", y, perm=[0, 2, 1, 3]))
    return Expected({"ATTENTION": 1, "FULLY_CONNECTED": 1, "MUL": 1}, gone="TRANSPOSE SOFTMAX")


@pytest.fixture(scope="module")
def built(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Built]:
    folder, models = tmp_path_factory.mktemp("passes"), {}
    for seed, (label, (build, arguments)) in enumerate(BUILDERS.items()):
        graph = Graph()
        expected = build(graph, np.random.default_rng(seed), *arguments)
        models[label] = graph.save(folder / f"m{seed}.onnx"), graph, expected
    with support.serve(folder) as on, support.serve(folder, "--disable-passes", "all") as off:
        yield models, {"on": on, "off": off}


@pytest.mark.parametrize("label", BUILDERS)
def test_answers_agree_and_the_pass_has_worked(built: Built, label: str) -> None:
    models, servers = built
    path, graph, expected = models[label]
    answers = graph.expected()
    for passes, server in servers.items():
        for ours, theirs in zip(server.infer(path.stem, graph.feed), answers, strict=True):
            tolerance = (2e-5, expected.tolerance) if theirs.dtype == np.float32 else ()
            assert difference(ours, theirs, *tolerance) is None, f"passes {passes}"
    counts, steps = dict.fromkeys(expected.gone.split(), 0) | expected.counts, steps_of(path)
    assert {op: steps.count(op) for op in counts} == counts, steps


def heads_in_groups(g: Graph, rng: np.random.Generator) -> None:
    attend(g, *product(g, rng, ([1, 4, 5, 3], [1, 2, 3, 6], [1, 2, 6, 3])))


def joined_with_fewer_axes(g: Graph, rng: np.random.Generator) -> None:
    y = conv(g, rng, g.input(random_tensor(rng, [1, 3, 4, 4])), 3, 2)
    g.output(g.op("Concat", y, g.input(random_tensor(rng, [2, 4, 4])), axis=1))


def one_zero_point_for_many_scales(g: Graph, rng: np.random.Generator) -> None:
    weights = g.op("DequantizeLinear", random_tensor(rng, [3, 2], "INT8"), [0.1, 0.2], np.int8(1))
    g.output(g.op("Add", g.input(random_tensor(rng, [3, 2])), weights))


@pytest.mark.parametrize(
    "build", [heads_in_groups, joined_with_fewer_axes, one_zero_point_for_many_scales]
)
def test_what_is_refused_stays_refused(
    build: Callable[..., None], rng: np.random.Generator, tmp_path: Path
) -> None:
    graph = Graph()
    build(graph, rng)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        graph.expected()
    assert support.refusal(graph.save(tmp_path / "model.onnx"))


def test_exact_mode_keeps_ties_to_even(tmp_path: Path) -> None:
    graph = Graph()
    ties = graph.input(np.arange(-4, 4, dtype=np.float32) + np.float32(0.5))
    graph.output(graph.op("QuantizeLinear", ties, 1.0, np.int8(0)))
    with support.serve(graph.save(tmp_path / "ties.onnx"), "--exact") as server:
        np.testing.assert_array_equal(server.infer("ties", graph.feed)[0], graph.expected()[0])


@pytest.mark.parametrize("extreme", [np.inf, -np.inf])
def test_a_dynamically_quantised_layer_gives_no_number_for_an_infinity(
    serve: support.Serve, tmp_path: Path, rng: np.random.Generator, extreme: float
) -> None:
    x = random_tensor(rng, [2, 16])
    x[0, 3] = extreme
    g = Graph()
    stored, scale, zero = g.ops(3, "DynamicQuantizeLinear", g.input(x))
    sums = g.op("MatMulInteger", stored, random_tensor(rng, [16, 4], "INT8"), zero)
    g.output(g.op("Mul", g.op("Cast", sums, to=1), g.op("Mul", scale, 0.01)))
    path = g.save(tmp_path / "m.onnx")
    assert steps_of(path) == ["FULLY_CONNECTED"]
    # Which are NaN and which infinite follows from a zero point of inf / inf, which is undefined.
    assert not np.isfinite(g.expected()[0]).any()
    assert not np.isfinite(serve(path).infer("m", [x])[0]).any()
