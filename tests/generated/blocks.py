"""Layers with the neighbours that a pass joins or reorders them with, and near misses of those."""

from typing import Any

import numpy as np

from tests.generated import formulas, layers, quantised, steps, tflite_layers
from tests.generated.draft import F32, I8, I32, I64, U8, Dim, Draft, Value, each, product, replaced
from tests.generated.steps import size_of, walk


def dense(g: Draft, x: Value, depth: int, columns: int, is_narrow: bool = False) -> Value:
    if is_narrow:
        weights, _ = quantised.stored_weights(g, [depth, columns], 1, depth)
    else:
        weights = g.weights(depth, columns, depth=depth)
    y = g.matmul(x, weights)
    return g.binary("Add", y, g.weights(columns)) if g.chance(0.6) else y


def at_times_one(g: Draft, dim: Dim) -> Dim:
    """No pass can tell that such a size will broadcast."""
    return dim if isinstance(dim, int) else tuple(g.pick(size, size, 1) for size in dim)


def residual(g: Draft) -> Value:
    if g.chance(0.5):
        depth = g.size()
        x = g.input([*g.shape(g.pick(1, 2, 2, 3)), depth])
        y = dense(g, x, depth, g.pick(depth, g.size()))
    elif g.is_tflite:
        x = tflite_layers.picture(g, F32)
        y = tflite_layers.convolution(g, x) or x
    else:
        x = layers.image(g, g.pick(3, 4, 4))
        y = layers.convolution(g, x) or x
    for _ in range(g.pick(0, 1, 1, 1, 1, 2)):
        if x.shape == y.shape and g.chance(0.5):
            other = x
        else:
            varying = [at_times_one(g, dim) for dim in y.shape]
            other = g.input(g.pick(y.shape, y.shape, varying, varying, g.narrowed(y.shape)))
        y = g.binary(g.pick(*["Add"] * 9, "Sub"), y, other)
    return walk(g, y, [formulas.gelu, formulas.gated, steps.activation], g.pick(0, 1, 1, 1, 2))


def projections(g: Draft) -> Value:
    count, size, depth = g.pick(1, 2, 3), g.pick(1, 2, 4), g.pick(3, 8, 16)
    shape = [g.batch, g.dim(0.6), depth]
    x = g.input(shape)
    others = [x, x, x, g.op("Neg", x)]
    memory = g.pick(*others) if g.chance(0.8) else g.input(replaced(shape, 1, g.dim(0.6)))
    is_narrow = g.chance(0.3)
    g.may_lose_reshapes = True

    def project(source: Value, heads: int, width: int) -> Value:
        sizes = [size_of(g, source, 0), size_of(g, source, 1)]
        flat = source
        if g.chance(0.1):
            flat = g.op("Reshape", source, [-1, depth], shape=[product(source.shape[:2]), depth])
        elif g.chance(0.6):
            sizes = [g.constant([0]), g.constant([0])]
        y = dense(g, flat, depth, heads * width, is_narrow and g.chance(0.9))
        y = walk(g, y, [steps.activation], int(g.chance(0.05)))
        wanted = steps.joined(g, [*sizes, g.constant([heads, width])], 0)
        return g.op("Reshape", y, wanted, shape=[*source.shape[:2], heads, width])

    shared = g.pick(count, count, count, 1)
    source = g.pick(*others) if memory.shape == shape and g.chance(0.2) else memory
    q = g.transpose(project(x, count, size), [0, 2, 1, 3])
    k = g.transpose(project(memory, shared, size), [0, 2, 3, 1])
    v = g.transpose(project(source, shared, g.pick(size, size, size, 3)), [0, 2, 1, 3])
    scores = g.binary("Mul", g.matmul(q, k), size**-0.5)
    return g.transpose(g.matmul(g.op("Softmax", scores, axis=-1), v), [0, 2, 1, 3])


def image(g: Draft, sides: list[Dim], channels: int) -> Value:
    """ONNX's comes from a layer, since only then is it held with its channels last."""
    if g.is_tflite:
        return g.input([g.batch, *sides, channels])
    x, weights = g.input([g.batch, 2, *sides]), g.weights(channels, 2, 1, 1, depth=2)
    return g.op("Conv", x, weights, shape=[g.batch, channels, *sides])


def enlarged(g: Draft, x: Value) -> Value:
    if not g.is_tflite:
        scales = [1.0, 1.0, g.pick(2.0, 2.0, 1.5, 3.0), g.pick(2.0, 2.0, 1.0, 0.5)]
        return layers.resized(g, x, scales, g.pick("nearest", "linear"))
    sides = [g.between(5, 12), g.between(5, 12)]
    flags = g.pick((False, False), (True, False), (False, True))
    return g.op(
        g.pick("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
        x,
        np.array(sides, I32),
        shape=[x.shape[0], *sides, x.shape[3]],
        align_corners=flags[0],
        half_pixel_centers=flags[1],
    )


def enlarging(g: Draft) -> Value:
    """A 1x1 convolution of an enlarged image, which may be joined to others first."""
    axis, depth = 3 if g.is_tflite else 1, g.pick(16, 16, 18, 4)
    sides = [g.dim(0.1 if g.is_tflite else 0.4, least=2) for _ in range(2)]
    y = enlarged(g, image(g, sides, depth))
    sides = replaced(y.shape, axis)[1:]
    if more := [g.size() for _ in range(g.pick(0, 0, 1, 1, 2))]:
        parts = [y, *(image(g, sides, channels) for channels in more)]
        y, depth = steps.joined(g, g.shuffled(parts), axis), depth + sum(more)
    filters, stride = 2 * g.size(), g.pick(*[1] * 9, 2)
    if g.is_tflite:
        operands = tflite_layers.parameters(g, y, [filters, 1, 1, depth], 0)
        shape = [g.batch, each(lambda n: -(-n // stride), y.shape[1]), y.shape[2], filters]
        options = tflite_layers.fused(g) | dict[str, Any](stride_h=stride, stride_w=1)
        return g.op("CONV_2D", y, *operands, shape=shape, padding="SAME", **options)
    groups, pad = g.pick(1, 1, 1, 2 - depth % 2), int(g.chance(0.1))
    shape = [g.batch, filters, each(lambda n: -(-(n + pad) // stride), y.shape[2]), y.shape[3]]
    weights = g.weights(filters, depth // groups, 1, 1, depth=depth)
    bias = g.pick(None, g.weights(filters), g.weights(filters))
    y = g.op(
        "Conv",
        y,
        weights,
        bias,
        shape=shape,
        group=groups,
        strides=[stride, 1],
        pads=[pad, 0, 0, 0],
    )
    return walk(g, y, [steps.activation], g.between(0, 1))


def narrow_table(g: Draft) -> Value:
    """Entries of a table that is just large enough to be widened only after they are picked."""
    shape, dtype = g.pick([128, 128], [256, 64], [2, 8192], [130, 127]), g.pick(I8, U8)
    stored = g.numbers(shape, dtype) // np.array(g.pick(1, 16), dtype)
    axis, block = g.between(0, 1), g.pick(0, 0, 1, 32, 48)
    blocks = [-(-n // max(block, 1)) if i == axis else n for i, n in enumerate(shape)]
    scales = blocks if block else g.pick([], [shape[axis]], [shape[axis]])
    scale = g.rng.uniform(0.005, 0.02, scales).astype(F32)
    zero = g.pick(None, g.rng.integers(0, 8, scales).astype(dtype))
    table = quantised.dequantise(g, g.constant(stored), scale, zero, axis=axis, block_size=block)
    if g.chance(0.2):
        table = g.cast(g.constant(g.numbers(shape).astype("f2")), F32)
    picks = g.input(g.shape(g.between(0, 2)), I64, lambda sizes: g.rng.integers(-2, 2, sizes))
    along = int(g.chance(0.15))
    result = [*shape[:along], *picks.shape, *shape[along + 1 :]]
    return g.op("Gather", table, picks, shape=result, axis=g.spelt(along, 2))
