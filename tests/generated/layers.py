"""ONNX's layers, and the patterns around them: scales, pads, clamps and changes of layout."""

import math
from typing import Any

import numpy as np

from tests.generated import rare_steps, steps
from tests.generated.draft import F32, I32, Dim, Draft, Value, each, replaced
from tests.generated.steps import Step, fixed_size, is_large, walk
from tests.support import Array


def image(g: Draft, rank: int | None = None) -> Value:
    """Channels first, at times by way of a transpose, as Keras exports it."""
    sides = [
        g.dim(0.25, least=g.pick(0, 1, 3, 3)) for _ in range((rank or g.pick(3, 4, 4, 4, 5)) - 2)
    ]
    channels = g.pick(1, 2, 3, 4, 4, 8, 17)
    if g.chance(0.25):
        x = g.input([g.batch, *sides, channels])
        return g.transpose(x, [0, x.rank - 1, *range(1, x.rank - 1)])
    return g.input([g.batch, channels, *sides])


def window(g: Draft, x: Value, dilates: bool) -> tuple[dict[str, Any], list[Dim]]:
    """The attributes of a sliding window, and the sides of its result."""
    sides = x.shape[2:]
    kernel = [
        g.between(1, min(3, n) or 1) if isinstance(n, int) else g.between(1, 3) for n in sides
    ]
    if g.chance(0.3):
        kernel = [max(kernel)] * len(sides)
    strides = [g.pick(1, 1, 2) for _ in sides]
    options: dict[str, Any] = {"kernel_shape": kernel, "strides": strides}
    if g.chance(0.2) and min(kernel) >= max(strides):
        options["auto_pad"] = g.pick("SAME_UPPER", "SAME_LOWER")
        return options, [
            each(lambda n, s: -(-n // s), *p) for p in zip(sides, strides, strict=True)
        ]
    pads = options["pads"] = [g.between(0, k - 1) for k in kernel * 2]
    dilations = [g.pick(1, 1, 2) if dilates and n not in range(5) else 1 for n in sides]
    if dilates:
        options["dilations"] = dilations
    spare = [
        pads[i] + pads[i + len(sides)] - (k - 1) * dilations[i] - 1 for i, k in enumerate(kernel)
    ]
    reason = "ONNX Runtime rounds the size of a result towards zero where a window does not fit"
    g.avoid(
        reason, [x], lambda a: any(n + more < 0 for n, more in zip(a.shape[2:], spare, strict=True))
    )
    parts = list(zip(sides, spare, strides, strict=True))
    # A side that it makes 1 in place of 0 may also have a later operator refuse a valid request.
    g.leave_out(reason, [each(lambda n, more, s: int(not -s < n + more < 0), *p) for p in parts])
    return options, [each(lambda n, more, s: max((n + more) // s + 1, 0), *part) for part in parts]


def convolution_parts(g: Draft, x: Value, channels: int) -> tuple[list[int], dict[str, Any]]:
    """The shape of the weights, and the options."""
    options, sides = window(g, x, dilates=True)
    groups = g.pick(1, 1, channels, math.gcd(channels, 2))
    filters = groups * g.pick(1, 1, 2) if groups > 1 else g.size()
    options |= {"group": groups, "shape": [x.shape[0], filters, *sides]}
    return [filters, channels // groups, *options["kernel_shape"]], options


def convolution(g: Draft, x: Value) -> Value | None:
    channels = fixed_size(x, 1) if 3 <= x.rank <= 5 and x.is_real and not is_large(x) else None
    if not channels:
        return None
    shape, options = convolution_parts(g, x, channels)
    weights = g.weights(*shape, depth=math.prod(shape[1:])) if g.chance(0.95) else g.input(shape)
    bias = g.pick(None, g.weights(shape[0]), g.weights(shape[0]))
    y = g.op("Conv", x, weights, bias, **options)
    if g.chance(0.1):
        g.outputs.append(g.op("Conv", g.op("Neg", x), weights, bias, **options))
    return y


def transposed_convolution(g: Draft, x: Value) -> Value | None:
    channels = fixed_size(x, 1) if x.rank in (3, 4) and x.is_real and not is_large(x) else None
    if not channels:
        return None
    kernel, strides = ([g.between(1, most) for _ in x.shape[2:]] for most in (3, 2))
    parts = zip(x.shape[2:], kernel, strides, strict=True)
    filters, sides = g.size(), [each(lambda n, k, s: max((n - 1) * s + k, 0), *p) for p in parts]
    weights, bias = g.weights(channels, filters, *kernel, depth=channels), g.weights(filters)
    shape = [x.shape[0], filters, *sides]
    return g.op("ConvTranspose", x, weights, g.pick(None, bias), shape=shape, strides=strides)


def pool(g: Draft, x: Value) -> Value | None:
    if not 3 <= x.rank <= 5 or not x.is_real:
        return None
    g.avoid(
        "a mean or an extreme of nothing, which is undefined or infinite",
        [x],
        lambda a: 0 in a.shape[2:],
    )
    if g.chance(0.25):
        shape = [*x.shape[:2], *[1] * (x.rank - 2)]
        return g.op(g.pick("GlobalAveragePool", "GlobalMaxPool"), x, shape=shape)
    options, sides = window(g, x, dilates=False)
    options["shape"] = [*x.shape[:2], *sides]
    if g.chance(0.5):
        return g.op("MaxPool", x, **options)
    return g.op("AveragePool", x, count_include_pad=g.between(0, 1), **options)


def sampling(g: Draft, mode: str) -> dict[str, Any]:
    options: dict[str, Any] = {"mode": mode}
    options["coordinate_transformation_mode"] = g.pick(
        "half_pixel", "asymmetric", "pytorch_half_pixel"
    )
    if mode == "nearest":
        options["nearest_mode"] = g.pick(
            *["round_prefer_floor", "round_prefer_ceil"] * 3, "floor", "ceil"
        )
    elif g.chance(0.3):
        options["coordinate_transformation_mode"] = "align_corners"
    return options


def resized(g: Draft, x: Value, scales: list[float], mode: str) -> Value:
    shape = [each(lambda n, s=s: int(n * s), dim) for dim, s in zip(x.shape, scales, strict=True)]
    g.avoid(
        "ONNX Runtime copies the input when a resize keeps its shape, whatever the scales",
        [x],
        lambda a: (
            set(scales) != {1}
            and all(int(n * s) == n for n, s in zip(a.shape, scales, strict=True))
        ),
    )
    if g.opset < 11:
        return g.op("Resize" if g.opset == 10 else "Upsample", x, scales, shape=shape, mode=mode)
    options: dict[str, Any] = sampling(g, mode) | {"shape": shape}
    return g.op("Resize", x, np.zeros(0, F32) if g.opset < 13 else None, scales, **options)


def resized_to(g: Draft, x: Value, sides: list[int]) -> Value:
    g.leave_out("there is nothing to resize from", x.shape[2:])
    sizes = steps.joined(g, [steps.size_of(g, x, 0), steps.size_of(g, x, 1), g.constant(sides)], 0)
    unused = np.zeros(0, F32) if g.opset < 13 else None
    options = sampling(g, g.pick("nearest", "nearest", "linear"))
    return g.op("Resize", x, unused, unused, sizes, shape=[*x.shape[:2], *sides], **options)


def resize(g: Draft, x: Value) -> Value | None:
    if x.rank != 4 or not x.is_real or is_large(x):
        return None
    if g.opset >= 11 and g.chance(0.5):
        return resized_to(g, x, [g.between(1, 30), g.between(1, 30)])
    choices = [1.0, 2.0, 2.0, 1.5, 3.0, *[0.5, 0.6, 0.75] * (g.opset >= 10)]
    scales = [g.pick(*choices) if n != 1 else 2.0 for n in x.shape[2:]]
    return resized(g, x, [1.0, 1.0, *scales], g.pick("nearest", "nearest", "linear"))


def recurrent(g: Draft, x: Value) -> Value | None:
    """Time is the first axis."""
    depth = fixed_size(x, 2) if x.rank == 3 and x.is_real else None
    if not depth:
        return None
    op, gates = g.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    direction, size = g.pick("forward", "reverse", "bidirectional"), g.size()
    ways, (length, rows) = 1 + (direction == "bidirectional"), x.shape[:2]
    g.leave_out("ONNX Runtime's recurrent cells crash on an empty tensor", x.shape)
    inputs = [x, *(g.weights(ways, gates * size, n, depth=n) for n in (depth, size))]
    lengths = None
    if isinstance(length, int) and length and g.chance(0.3):
        lengths = g.operand([rows], I32, lambda s: g.rng.integers(1, length + 1, s).astype(I32))
    state = g.operand([ways, rows, size]) if g.chance(0.3) else None
    options: dict[str, Any] = {"linear_before_reset": g.between(0, 1)} if op == "GRU" else {}
    results = g.ops(
        op,
        [*inputs, g.pick(None, g.weights(ways, 2 * gates * size)), lengths, state],
        [(F32, [length, ways, rows, size]), (F32, [ways, rows, size])],
        hidden_size=size,
        direction=direction,
        **options,
    )
    return g.pick(*results)


def sequence(g: Draft) -> Value:
    x = g.input([g.batch, g.dim(0.5), g.size()])
    is_batch_first = g.chance(0.6)
    y = recurrent(g, g.transpose(x, [1, 0, 2]) if is_batch_first else x)
    assert y
    others = [axis for axis in range(y.rank) if axis != y.rank - 2]
    return g.transpose(y, [y.rank - 2, *others]) if is_batch_first else y


def factor(g: Draft, x: Value, channel_axis: int) -> Value:
    """A constant for each channel, or one that only looks so."""
    axis = channel_axis if g.chance(0.7) else g.axis(x)
    size = fixed_size(x, axis) or 1
    shape = [size, *[1] * (x.rank - 1 - axis)]
    shape = g.pick(shape, shape, [1] * axis + shape, [], [1], [1] * (axis + 1) + shape)
    if x.shape[channel_axis] == 1 and g.chance(0.3):
        shape = [3, *[1] * (x.rank - 1 - channel_axis)]
    op = g.pick("Add", "Add", "Mul", "Mul", "Sub", "Div")
    values = g.numbers(shape)
    if op == "Div":
        return g.binary(op, x, np.asarray(np.abs(values) + np.float32(0.5)))
    return g.binary(op, *g.shuffled([x, values * np.float32(g.chance(0.9))]))


def with_factors(g: Draft, y: Value, channel_axis: int) -> Value:
    from_end = y.rank - channel_axis
    for _ in range(g.pick(1, 1, 2, 3, 8)):
        channels = fixed_size(y, 1) if y.rank > 1 and not g.is_tflite else None
        if g.chance(0.15):
            y = steps.activation(g, y) or y
        elif channels and g.chance(0.2):
            y = steps.batch_norm(g, y, channels)
        elif y.rank < 6:
            y = factor(g, y, y.rank - from_end)
    return y


def scaled_dense(g: Draft) -> Value:
    depth, columns = g.size(), g.size()
    x = g.input([*g.shape(g.pick(0, 1, 1, 2, 3)), depth])
    weights = g.weights(depth, columns, depth=depth)
    y = g.matmul(x, weights)
    if x.rank == 2 and g.chance(0.5):
        bias = g.operand(g.narrowed(y.shape))
        y = g.op("Gemm", x, weights, bias, shape=y.shape, alpha=g.pick(1.0, 1.0, 0.5))
    if g.chance(0.2):
        g.outputs.append(g.matmul(g.op("Neg", x), weights))
    return with_factors(g, y, y.rank - 1)


def scaled_convolution(g: Draft) -> Value:
    x = image(g)
    return with_factors(g, g.pick(convolution, convolution, transposed_convolution)(g, x) or x, 1)


def padded_layer(g: Draft) -> Value:
    x = image(g, g.pick(3, 4, 4))
    for _ in range(g.pick(1, 1, 2)):
        amounts = [g.between(0, 2) * (i % x.rank > 1 or g.chance(0.07)) for i in range(2 * x.rank)]
        x = (g.chance(0.2) and steps.pad(g, x)) or steps.padded(
            g, x, amounts, fill=g.pick(0, 0, 0, 1)
        )
    y = g.pick(convolution, convolution, convolution, pool)(g, x) or x
    return walk(g, y, [steps.activation], g.pick(1, 1, 2))


def clamped_arithmetic(g: Draft) -> Value:
    x = walk(g, g.input(g.shape()), [steps.arithmetic, steps.matrix_product], 1)
    return walk(g, x, [steps.activation], g.between(1, 3))


def one_layer(g: Draft) -> Value:
    """Long sides, so that some pixel is sampled from exactly between two others."""
    g.opset = g.pick(10, g.opset, g.opset, g.opset)
    sides = [
        g.pick(g.between(2, 24), 2 * g.between(5, 15)) if g.chance(0.8) else g.dim(1)
        for _ in range(2)
    ]
    x = g.input([g.batch, g.between(1, 2), *sides])
    return walk(g, x, [*[resize] * 5, pool, transposed_convolution], 1)


def free_channels(g: Draft) -> Value:
    """Only the weights say how many channels a request must have."""
    x = g.input([g.batch, g.dim(1), g.dim(least=3), g.dim(least=3)])
    shape, options = convolution_parts(g, x, g.pick(1, 2, 3))
    return g.op("Conv", x, g.weights(*shape, depth=math.prod(shape[1:])), **options)


def clamped_infinities(g: Draft) -> Value:
    def draw(shape: tuple[int, ...]) -> Array:
        numbers = g.numbers(shape)
        return np.where(np.abs(numbers) > 1.5, numbers * np.float32(np.inf), numbers)

    return walk(g, g.input(g.shape(), F32, draw), [steps.activation], g.between(1, 2))


def corners(g: Draft) -> Value:
    return g.pick(free_channels, clamped_infinities)(g)


def shuffle_pixels(g: Draft, x: Value) -> Value | None:
    channels = fixed_size(x, 1) if x.rank == 4 and x.is_real else None
    if not channels or channels % 4:
        return None
    shape = replaced(
        [*x.shape[:2], *(each(lambda n: 2 * n, d) for d in x.shape[2:])], 1, channels // 4
    )
    options: dict[str, Any] = {"mode": g.pick("DCR", "CRD")} if g.opset >= 11 else {}
    return g.op("DepthToSpace", x, shape=shape, blocksize=2, **options)


def leaky_channels(g: Draft, x: Value) -> Value | None:
    return g.op("PRelu", x, g.operand(g.narrowed(x.shape))) if x.is_real and x.rank else None


LAYERS: list[Step] = [convolution, convolution, transposed_convolution, pool, resize]
ALL: list[Step] = [*steps.PORTABLE, *LAYERS, steps.norm, steps.norm, recurrent]
ALL += [shuffle_pixels, leaky_channels, *[rare_steps.any_of_them] * 5]


def between_layers(g: Draft) -> Value:
    """The layout pass moves a transpose past whatever follows a layer."""
    x = walk(g, image(g), [convolution, pool], 1)
    x = walk(g, x, [*ALL, steps.transposition, steps.reduction], g.between(1, 3))
    return walk(g, x, LAYERS, 1) if g.chance(0.6) else x
