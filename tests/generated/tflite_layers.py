"""TFLite's layers in float and in 8 bits, with what the passes absorb into them."""

import math
from typing import Any

import numpy as np

from tests.generated import layers, steps
from tests.generated.draft import F32, I8, I32, U8, Dim, Draft, Value, each, product, replaced
from tests.generated.steps import Step, fixed_size, walk
from tests.support import Quant


def encoding(g: Draft, dtype: np.dtype[Any]) -> Quant | None:
    if dtype == F32:
        return None
    zero = g.pick(0, -128, g.between(-60, 60)) + 128 * (dtype == U8)
    return Quant(float(np.float32(g.random.uniform(0.015, 0.06))), zero)


def rescaled(g: Draft, y: Value) -> Value:
    y.quant = encoding(g, y.dtype)
    return y


def fused(g: Draft) -> dict[str, Any]:
    return {"fused_activation_function": g.pick(*["NONE"] * 5, "RELU", "RELU6", "RELU_N1_TO_1")}


def parameters(g: Draft, x: Value, shape: list[int], axis: int) -> tuple[Value, Value]:
    """Weights whose output channels lie along `axis`, and a bias."""
    channels = shape[axis]
    depth = math.prod(shape) // channels
    if not x.quant:
        weights = g.weights(*shape, depth=depth)
        if g.chance(0.15):
            weights = g.op("DEQUANTIZE", g.constant(np.asarray(weights.data, "f2")), dtype=F32)
            g.unreadable.add(weights)
        return weights, g.weights(channels)
    count = channels if x.dtype == I8 and len(shape) == 4 and g.chance(0.6) else 1
    scales = (g.rng.uniform(0.5, 1.5, count) / 100 / math.sqrt(depth)).astype(F32)
    quant = Quant(scales, g.between(110, 140) if x.dtype == U8 else 0, axis)
    weights = g.constant(
        np.maximum(g.numbers(shape, x.dtype), np.array(-127 * (x.dtype == I8), x.dtype)), quant
    )
    bias = g.rng.integers(-3000, 3000, channels).astype(I32)
    return weights, g.constant(bias, Quant(scales * x.quant.scales))


def window(g: Draft, x: Value, dilation: int = 1) -> tuple[list[int], list[Dim], dict[str, Any]]:
    """A window's size, the sides of its result, and the options."""
    kernel, strides = [g.between(1, 3), g.between(1, 3)], [g.pick(1, 1, 2), g.pick(1, 1, 2)]
    reach = [(k - 1) * dilation + 1 for k in kernel]
    fits = all(
        each(lambda n, r: int(n >= r), *pair) == 1 for pair in zip(x.shape[1:3], reach, strict=True)
    )
    padding = g.pick("SAME", "VALID", "VALID") if fits else "SAME"
    parts = zip(x.shape[1:3], reach if padding == "VALID" else [1, 1], strides, strict=True)
    sides = [each(lambda n, r, s: (n - r) // s + 1, *part) for part in parts]
    return (
        kernel,
        sides,
        {"padding": padding, "stride_h": strides[0], "stride_w": strides[1]} | fused(g),
    )


def convolution(g: Draft, x: Value, filters: int = 0) -> Value | None:
    channels = fixed_size(x, 3) if x.rank == 4 else None
    if not channels:
        return None
    dilation = g.pick(1, 1, 1, 2)
    kernel, sides, options = window(g, x, dilation)
    options |= {"dilation_h_factor": dilation, "dilation_w_factor": dilation}
    if not filters and g.chance(0.4):
        multiplier = options["depth_multiplier"] = g.pick(1, 1, 2) if channels < 9 else 1
        op, filters = "DEPTHWISE_CONV_2D", channels * multiplier
        operands = parameters(g, x, [1, *kernel, filters], 3)
    else:
        op, filters = "CONV_2D", filters or g.size()
        operands = parameters(g, x, [filters, *kernel, channels], 0)
    options["shape"] = [x.shape[0], *sides, filters]
    if g.chance(0.1):
        g.outputs.append(rescaled(g, g.op(op, x, *operands, **options)))
    return rescaled(g, g.op(op, x, *operands, **options))


def dense(g: Draft, x: Value) -> Value | None:
    depth = fixed_size(x, -1) if x.rank > 1 else None
    if not depth:
        return None
    columns, keeps = g.size(), g.chance(0.6)
    weights, bias = parameters(g, x, [columns, depth], 0)
    shape = [*(x.shape[:-1] if keeps else [product(x.shape[:-1])]), columns]
    options: dict[str, Any] = {"shape": shape, "keep_num_dims": keeps} | fused(g)
    if g.chance(0.1):
        g.outputs.append(rescaled(g, g.op("FULLY_CONNECTED", x, weights, None, **options)))
    return rescaled(g, g.op("FULLY_CONNECTED", x, weights, g.pick(bias, bias, None), **options))


def pool(g: Draft, x: Value) -> Value | None:
    if x.rank != 4:
        return None
    kernel, sides, options = window(g, x)
    options |= {"filter_height": kernel[0], "filter_width": kernel[1]}
    shape = [x.shape[0], *sides, x.shape[3]]
    return g.op(g.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), x, shape=shape, **options)


def pad(g: Draft, x: Value) -> Value | None:
    if x.rank != 4:
        return None
    amounts = [g.between(0, 2) * (i % 4 in (1, 2) or g.chance(0.05)) for i in range(8)]
    if x.is_real:
        return steps.padded(g, x, amounts, fill=g.pick(0, 0, 0, 1))
    shape = [each(lambda *n: sum(n), x.shape[i], amounts[i], amounts[i + 4]) for i in range(4)]
    return g.op("Pad", x, amounts, None, shape=shape, mode="constant")


def clamp(g: Draft, x: Value) -> Value | None:
    y = g.op(g.pick("Relu", "RELU6", "RELU_N1_TO_1"), x)
    return rescaled(g, y) if g.chance(0.25) else y


def arithmetic(g: Draft, x: Value) -> Value | None:
    """With an earlier value, which must then outlive any work in place, or with a constant."""
    alike = [y for y in g.readable() if y.dtype == x.dtype and y.shape == x.shape]
    shape = [dim if isinstance(dim, int) else 1 for dim in g.narrowed(x.shape)]
    other = (
        g.pick(*alike)
        if g.chance(0.6)
        else g.constant(g.numbers(shape, x.dtype), encoding(g, x.dtype))
    )
    return rescaled(g, g.binary(g.pick("Add", "Sub", "Mul"), *g.shuffled([x, other]), **fused(g)))


def requantise(g: Draft, x: Value) -> Value | None:
    """Mostly a change of sign alone."""
    if not x.quant:
        return None
    y = rescaled(g, g.op("QUANTIZE", x, dtype=I8 if x.dtype == U8 else g.pick(I8, U8)))
    if y.dtype != x.dtype and g.chance(0.8):
        zero = int(x.quant.zero_points[0]) + (128 if y.dtype == U8 else -128)
        y.quant = Quant(x.quant.scale, zero + (g.chance(0.1) and zero < 100))
    return y


def view(g: Draft, x: Value) -> Value | None:
    if x.rank and g.chance(0.25):
        return steps.joined(g, [x, x], g.axis(x))
    y = g.pick(steps.reshape, steps.reshape, steps.transposition, steps.slicing)(g, x)
    return y if y and y.rank <= 4 and 0 not in y.shape else None


def picture(g: Draft, dtype: np.dtype[Any]) -> Value:
    shape = [g.batch, g.dim(0.2, least=2), g.dim(0.2, least=2), g.pick(1, 2, 3, 4, 8, 17)]
    return g.input(shape, dtype, quant=encoding(g, dtype))


def any_type(g: Draft) -> np.dtype[Any]:
    return g.pick(F32, I8, I8, U8)


def absorbed(g: Draft) -> Value:
    x = picture(g, any_type(g))
    x = walk(g, x, [pad, pad, requantise], g.pick(1, 1, 2))
    x = walk(g, x, [convolution, convolution, convolution, dense, pool, arithmetic], 1)
    return walk(g, x, [clamp], g.pick(1, 1, 2))


def other_sign(g: Draft) -> Value:
    x = requantise(g, picture(g, g.pick(U8, U8, U8, I8)))
    assert x
    return walk(g, walk(g, x, [convolution, dense], 1), [requantise, clamp], 1)


def network(g: Draft) -> Value:
    choices: list[Step] = [convolution, dense, pool, pad, clamp, arithmetic, requantise, view]
    return walk(g, picture(g, any_type(g)), choices, g.between(2, 7))


def composites(g: Draft) -> Value:
    """Each marked node is written as a call of a subgraph that holds it."""
    y = g.pick(network, absorbed)(g)
    for node in g.nodes:
        if node.op.endswith(("_2D", "Relu", "RELU6", "Add", "Mul", "Transpose")) and g.chance(0.6):
            node.attributes["in_composite"] = True
    return y


def shared_memory(g: Draft) -> Value:
    """Views and work in place, on values that are read again later."""
    dtype = any_type(g)
    x = g.input(
        [g.batch, *(g.size() for _ in range(g.between(1, 3)))], dtype, quant=encoding(g, dtype)
    )
    for _ in range(g.between(3, 7)):
        start = g.pick(x, x, g.pick(*(y for y in g.readable() if y.dtype == dtype)))
        if start is not x and x not in g.inputs:
            g.outputs.append(x)
        x = walk(g, start, [view, clamp, arithmetic, arithmetic], 1)
    return x


def scaled_layer(g: Draft) -> Value:
    y = walk(g, picture(g, F32), [convolution, dense], 1)
    return layers.with_factors(g, y, y.rank - 1)


def transposed_layers(g: Draft) -> Value:
    """As converted from a channels-first model: a transpose on each side of each layer."""
    x = g.transpose(walk(g, picture(g, F32), [convolution, pool], 1), [0, 3, 1, 2])
    x = walk(g, x, steps.PORTABLE, g.between(1, 2))
    if x.rank != 4 or not x.is_real:
        return x
    x = g.transpose(x, g.pick([0, 2, 3, 1], [0, 2, 3, 1], [0, 3, 2, 1]))
    return walk(g, x, [convolution, pool], 1)


def chain(g: Draft) -> Value:
    """The tensors between the layers are large enough to be made band by band."""
    dtype = g.pick(F32, F32, I8, U8)
    side = 40 if dtype == F32 else 76
    g.batch, g.requests = g.pick(1, 2), 1
    shape: list[Dim] = [g.batch, side + g.between(0, 9), side + g.between(0, 9), 1]
    x = g.input(shape, dtype, quant=encoding(g, dtype))
    options: dict[str, Any] = {"padding": "SAME", "stride_h": 1, "stride_w": 1} | fused(g)
    operands = parameters(g, x, [64, g.between(1, 3), 1, 1], 0)
    x = rescaled(g, g.op("CONV_2D", x, *operands, shape=replaced(shape, 3, 64), **options))
    x = walk(g, x, [convolution, pool, clamp, arithmetic, pad], g.between(1, 2))
    return convolution(g, x, filters=1) or x
