"""ONNX's quantised forms: float operators between quantisers, and dynamic quantisation."""

import math
from typing import Any

import numpy as np

from tests.generated import layers, steps
from tests.generated.draft import F32, I8, I32, U8, Draft, Value
from tests.support import Array

# In steps. A float32 near 255 is spaced by 1.5e-5, and a short sum is off by a few such spaces.
TIE_MARGIN = 2e-4
TIE = "a value is quantised from near a tie"


def near_tie(units: Array) -> bool:
    return bool((np.abs(units % 1 - 0.5) < TIE_MARGIN).any())


def encoding(g: Draft, dtype: np.dtype[Any], reach: float = 3) -> tuple[Array, Array]:
    scale = np.array(g.random.uniform(0.5, 1.5) * reach / 128, F32)
    zero = g.pick(0, -128, g.between(-60, 60)) + 128 * (dtype == U8)
    return scale, np.array(zero, dtype)


def far_off(g: Draft) -> float:
    """A factor for a scale, as calibration gives to a mask or to a tensor of zeros."""
    return g.pick(1e-12, 1e-7, 1e-4, 1e4, 1e7, 1e12) if g.chance(0.1) else 1


def quantise(g: Draft, x: Value, scale: Array, zero: Array) -> Value:
    g.avoid(TIE, [x], lambda a: near_tie(a / scale), voids_shapes=False)
    omits_zero = zero.dtype == U8 and zero == 0 and g.chance(0.5)
    return g.op("QuantizeLinear", x, scale, None if omits_zero else zero, dtype=zero.dtype)


def dequantise(g: Draft, x: Value, scale: Array, zero: Array | None, **options: Any) -> Value:
    y = g.op("DequantizeLinear", x, scale, zero, dtype=F32, **options)
    g.nodes[-1].rounds = False
    return y


def through_integers(g: Draft, x: Value, scale: Array, zero: Array) -> Value:
    stored = quantise(g, x, scale, zero)
    if g.chance(0.07):
        scale, zero = encoding(g, zero.dtype)
    return dequantise(g, stored, scale, zero)


def stored_weights(g: Draft, shape: list[int], axis: int, depth: int) -> tuple[Value, Array]:
    """With the scale of each output channel. At times the scales run along another axis."""
    dtype = g.pick(I8, I8, U8)
    along = axis if g.chance(0.85) else g.between(0, len(shape) - 1)
    count = [shape[along]] if g.opset >= 13 and g.chance(0.5) else []
    scale = np.asarray(g.rng.uniform(0.5, 1.5, count) / 100 / math.sqrt(depth), F32)
    zero = np.asarray(g.rng.integers(-9, 9, count) * g.chance(0.3) + 128 * (dtype == U8), dtype)
    options = {"axis": g.spelt(along, len(shape))} if count else {}
    weights = dequantise(g, g.constant(g.numbers(shape, dtype)), scale, zero, **options)
    return weights, scale if along == axis else np.asarray(scale.flat[0])


def stored_bias(g: Draft, channels: int, unit: Array) -> Value | None:
    """A whole number of the products' units, as quantisers write it, in either type."""
    units = g.rng.integers(-3000, 3000, channels).astype(I32)
    unit = np.asarray(unit * np.float32(g.pick(1, 1, 1, 2)))
    if g.chance(0.2):
        return g.pick(None, g.constant((units * unit).astype(F32)))
    return dequantise(g, g.constant(units), unit, None, **({"axis": 0} if unit.ndim else {}))


def on_integers(g: Draft, x: Value, scale: Array, dtype: np.dtype[Any]) -> Value | None:
    """One float operator, whose other operands are dequantised too."""
    kind = g.between(0, 8)
    channels = steps.fixed_size(x, 1) if x.rank in (3, 4) else None
    depth = steps.fixed_size(x, -1) if x.rank else None
    if kind <= 1 and channels:
        shape, options = layers.convolution_parts(g, x, channels)
        weights, unit = stored_weights(g, shape, 0, math.prod(shape[1:]))
        return g.op("Conv", x, weights, stored_bias(g, shape[0], unit * scale), **options)
    if kind <= 3 and depth:
        columns, flips = g.size(), x.rank == 2 and g.chance(0.5)
        shape = [columns, depth] if flips else [depth, columns]
        weights, unit = stored_weights(g, shape, int(not flips), depth)
        bias = stored_bias(g, columns, unit * scale)
        if flips:
            return g.op("Gemm", x, weights, bias, shape=[x.shape[0], columns], transB=1)
        y = g.matmul(x, weights)
        return g.binary("Add", y, bias) if bias and g.chance(0.3) else y
    if kind <= 5 and x.rank:
        other_type = dtype if g.chance(0.9) else g.pick(I8, U8)
        stored = g.operand(g.narrowed(x.shape) if kind == 4 else x.shape, other_type)
        other = dequantise(g, stored, *encoding(g, other_type, 2 * far_off(g)))
        if kind == 5 and g.chance(0.6):
            return steps.joined(g, g.shuffled([x, other]), g.axis(x))
        return g.binary(g.pick("Add", "Sub", "Mul"), *g.shuffled([x, other]))
    if kind == 6 and x.rank:
        return (
            layers.pool(g, x)
            if g.chance(0.6)
            else g.reduce("ReduceMean", x, [g.axis(x)], g.chance(0.5))
        )
    if kind == 7:
        return g.op(g.pick("Relu", "LeakyRelu", "Sigmoid", *["HardSwish"] * (g.opset >= 14)), x)
    return g.pick(steps.transposition, steps.reshape, steps.slicing, steps.gather)(g, x)


def between_quantisers(g: Draft) -> Value:
    dtype = g.pick(I8, U8)
    scale, zero = encoding(g, dtype, 2)
    shape = g.pick(g.shape(2), g.shape(3), [g.batch, g.size(), g.dim(least=3), g.dim(least=3)])
    if g.chance(0.5):
        x = through_integers(g, g.input(shape), scale, zero)
    else:
        x = dequantise(g, g.input(shape, dtype), scale, zero)
    for _ in range(g.pick(1, 1, 2, 3)):
        y = on_integers(g, x, scale, dtype) or x
        if g.chance(0.3):
            y = steps.activation(g, y) or y
        if g.chance(0.85):
            dtype = dtype if g.chance(0.9) else g.pick(I8, U8)
            scale, zero = encoding(g, dtype, 3 * far_off(g))
        x = through_integers(g, y, scale, zero)
    return x


def is_dynamic_tie(x: Array) -> bool:
    if not x.any():
        return True  # The scale is 0 / 255, and the specification divides by it.
    low, high = min(x.min(), 0), max(x.max(), 0)
    return near_tie(np.append(x, low) / ((high - low) / 255))


def dynamic_dense(g: Draft) -> Value:
    depth, columns, dtype = g.pick(3, 4, 8, 17), g.size(), g.pick(I8, U8)
    x = g.input([*g.shape(g.pick(0, 1, 1, 2, 2, 3)), depth])
    g.avoid(TIE, [x], is_dynamic_tie, voids_shapes=False)
    stored, scale, zero = g.ops("DynamicQuantizeLinear", [x], [(U8, x.shape), (F32, []), (U8, [])])
    results = []
    for _ in range(g.pick(1, 1, 2)):
        # Within 7 bits, the oracle's sums cannot saturate on any CPU.
        weights = g.numbers([depth, columns], dtype) // np.array(2, dtype)
        zeros = np.asarray(g.rng.integers(0, 60, g.pick([], [], [columns])) * g.chance(0.6), dtype)
        inputs = [weights, zero if g.chance(0.9) else None, zeros if g.chance(0.8) else None]
        sums = g.op("MatMulInteger", stored, *inputs, shape=[*x.shape[:-1], columns], dtype=I32)
        shape = g.pick([], [], [1], [columns], [columns], [1, columns], [3 if columns == 1 else 1])
        units = np.asarray(g.rng.uniform(0.002, 0.01, shape) * g.pick(*[1] * 9, -1), F32)
        y = g.binary("Mul", g.cast(sums, F32), g.binary("Mul", scale, units))
        results.append(layers.with_factors(g, y, y.rank - 1) if g.chance(0.5) else y)
    g.outputs += results[1:]
    return results[0]
