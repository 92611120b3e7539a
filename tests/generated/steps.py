"""Random operators. Each step extends a value, or gives None if it does not suit it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tests.generated.draft import (
    BOOL,
    F32,
    I8,
    I32,
    I64,
    U8,
    Dim,
    Draft,
    Value,
    each,
    fixed,
    largest,
    product,
    replaced,
)

Step = Callable[[Draft, Value], Value | None]
END = 2**31 - 1
MOST_ELEMENTS = 3000  # A larger tensor is not made larger still.


def is_large(x: Value) -> bool:
    return largest(product(x.shape)) > MOST_ELEMENTS


def walk(g: Draft, x: Value, steps: Sequence[Step], count: int) -> Value:
    for _ in range(10 * count):
        y = g.pick(*steps)(g, x)
        if y:
            x, count = y, count - 1
        if not count:
            break
    return x


# Elementwise


def positive(g: Draft, x: Value) -> Value:
    return g.binary("Add", g.op("Abs", x), 0.5)


def clip(g: Draft, x: Value, low: float | None, high: float | None) -> Value:
    if g.opset >= 11:
        return g.op("Clip", x, low, high)
    bounds: dict[str, Any] = {"min": low, "max": high}
    return g.op("Clip", x, **{name: v for name, v in bounds.items() if v is not None})


def activation(g: Draft, x: Value) -> Value | None:
    if not x.is_real:
        return None
    if g.is_tflite:
        return g.op(g.pick("Relu", "RELU6", "RELU_N1_TO_1"), x)
    bounds = g.pick((0.0, 6.0), (-1.0, 1.0), (0.0, None), (None, 1.0), (0.0, 1.0), (0.5, 6.0))
    return clip(g, x, *bounds) if g.chance(0.6) else g.op("Relu", x)


def function(g: Draft, x: Value) -> Value | None:
    if not x.is_real:
        return g.op(g.pick("Neg", "Abs"), x) if x.dtype == I32 else None
    names = [
        "Abs",
        "Neg",
        "Sigmoid",
        "Tanh",
        "Sin",
        "Cos",
        "Elu",
        "Exp",
        "Log",
        "Sqrt",
        "LeakyRelu",
    ]
    since = {"Erf": 9, "Softplus": 9, "Softsign": 9, "Selu": 9, "HardSigmoid": 9, "Identity": 9}
    since |= {"Reciprocal": 9, "Celu": 12, "HardSwish": 14, "Mish": 18, "Gelu": 20}
    if g.is_tflite:
        names += ["HardSwish", "Gelu", "SQUARE"]
    else:
        names += [name for name, opset in since.items() if g.opset >= opset]
    name = g.pick(*names)
    if name in ("Log", "Sqrt", "Reciprocal"):
        x = positive(g, x)
    if name == "LeakyRelu":
        return g.op(name, x, alpha=g.pick(0.1, 1.5, -0.5))
    return g.op(name, g.op("Tanh", x) if name == "Exp" else x)


def partner(g: Draft, x: Value) -> Value:
    """An earlier value or a new one, that broadcasts with `x`."""
    earlier = [
        y
        for y in g.readable()
        if y.dtype == x.dtype
        and all(a == b or b == 1 for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False))
    ]
    if g.chance(0.4):
        return g.pick(x, *earlier)
    shape = g.narrowed(x.shape)
    if g.chance(0.15) and x.rank < 5 and not is_large(x):
        shape = [g.pick(1, 2), *(g.size() if dim == 1 else dim for dim in x.shape)]
    return g.operand(shape[g.pick(0, 0, 1) :], x.dtype)


def arithmetic(g: Draft, x: Value) -> Value | None:
    if x.dtype not in (F32, I32, I64):
        return None
    names = ["Add", "Add", "Mul", "Mul", "Sub", "Div"]
    name = g.pick(*names, *["Max", "Min"] * (x.is_real or g.opset >= 12))
    if name == "Div" and x.is_real:
        return g.binary(name, x, positive(g, partner(g, x)))
    if name == "Div":
        divisor = np.array(g.pick(2, 3, -2), x.dtype)
        if g.opset >= 10 and not g.is_tflite and g.chance(0.5):
            return g.binary("Mod", x, divisor)
        return None if g.is_tflite and x.dtype == I64 else g.binary(name, x, divisor)
    return g.binary(name, *g.shuffled([x, partner(g, x)]))


def selection(g: Draft, x: Value) -> Value | None:
    if x.dtype not in (F32, I32, I64):
        return None
    other = partner(g, x)
    if x.is_exact and other.is_exact and g.chance(0.6):
        condition = g.binary(g.pick("Less", "Greater"), x, other, dtype=BOOL)
    else:
        condition = g.operand(g.narrowed(x.shape), BOOL)
    if g.chance(0.3):
        condition = g.op("Not", condition)
    return g.where(condition, *g.shuffled([x, partner(g, x)]))


def conversion(g: Draft, x: Value) -> Value | None:
    if not x.is_exact:
        return None
    if x.is_real:
        if g.chance(0.4):
            return g.op(g.pick("Floor", "Ceil", "Sign", *["Round"] * (g.opset >= 11)), x)
        return g.cast(x, g.pick(I32, I64, BOOL))
    return g.cast(x, g.pick(F32, F32, I32, I64, U8, *[I8] * (not g.is_tflite)))


# Along axes


def reduction(g: Draft, x: Value) -> Value | None:
    if not x.rank or x.dtype not in (F32, I32):
        return None
    names = ["Sum", "Max", "Min", *["Mean", "Mean"] * x.is_real]
    if x.is_real and not g.is_tflite:
        names += ["L1", "L2", "SumSquare", "LogSumExp"]
    axes = g.shuffled({g.axis(x) for _ in range(g.pick(1, 1, 2, 3))})
    keep = g.chance(0.6)
    y = g.reduce("Reduce" + g.pick(*names), x, axes, keep)
    return g.binary("Sub", x, y) if keep and g.chance(0.5) else y


def softmax(g: Draft, x: Value) -> Value | None:
    if not x.rank or not x.is_real:
        return None
    axis = x.rank - 1 if g.is_tflite else g.axis(x)
    return g.op(g.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=g.spelt(axis, x.rank))


def norm(g: Draft, x: Value) -> Value | None:
    if x.rank < 2 or not x.is_real:
        return None
    axis, channels, kind = g.axis(x), x.shape[1], g.between(0, 4)
    if kind <= 1 and g.opset >= 17:
        gain, spelt = g.operand(x.shape[axis:]), g.spelt(axis, x.rank)
        if g.opset >= 23 and kind:
            return g.op("RMSNormalization", x, gain, axis=spelt)
        bias = g.pick(None, g.operand(x.shape[axis:]))
        return g.op("LayerNormalization", x, gain, bias, axis=spelt, epsilon=g.pick(1e-5, 0.01))
    if kind == 2:
        return g.op("LpNormalization", positive(g, x), axis=g.spelt(axis, x.rank), p=g.pick(1, 2))
    if not isinstance(channels, int):
        return None
    if kind == 3 and x.rank > 2:
        return g.op(
            "InstanceNormalization", x, g.weights(channels), g.weights(channels), epsilon=0.01
        )
    return batch_norm(g, x, channels)


def batch_norm(g: Draft, x: Value, channels: int) -> Value:
    terms = [g.weights(channels) for _ in range(3)]
    return g.op("BatchNormalization", x, *terms, g.rng.uniform(0.5, 2, channels))


def cumulative_sum(g: Draft, x: Value, axis: int | None = None) -> Value | None:
    if not x.rank or x.dtype not in (F32, I32, I64) or g.opset < 11:
        return None
    spelt = g.spelt(g.axis(x) if axis is None else axis, x.rank)
    return g.op("CumSum", x, spelt, exclusive=g.between(0, 1), reverse=g.between(0, 1))


def ranking(g: Draft, x: Value) -> Value | None:
    if not x.rank or not x.is_real:
        return None
    axis = g.axis(x)
    spelt = g.spelt(axis, x.rank)
    if x.is_exact and g.chance(0.4):
        keep = 0 if g.is_tflite else g.between(0, 1)
        g.avoid("the place of an extreme of nothing", [x], lambda a: a.shape[axis] == 0)
        shape = replaced(x.shape, axis, *[1] * keep)
        return g.op(
            g.pick("ArgMax", "ArgMin"), x, shape=shape, dtype=I64, axis=spelt, keepdims=keep
        )
    if g.is_tflite:
        return None
    k = g.between(1, max(1, min(3, largest(x.shape[axis]))))
    shape = replaced(x.shape, axis, k)
    options: dict[str, Any] = {"k": k} if g.opset < 10 else {}
    if g.opset >= 11:
        options["largest"] = g.between(0, 1)
    inputs = [x] if g.opset < 10 else [x, [k]]
    values, places = g.ops("TopK", inputs, [(F32, shape), (I64, shape)], axis=spelt, **options)
    if not x.is_exact:
        g.unreadable.add(places)
    return places if x.is_exact and g.chance(0.5) else values


# Moving


def transposition(g: Draft, x: Value) -> Value | None:
    if x.rank < 2:
        return None
    kept = g.between(0, 1)
    return g.transpose(x, [*range(kept), *g.shuffled(range(kept, x.rank))])


def size_of(g: Draft, x: Value, axis: int) -> Value:
    """The size of an axis, as a list of one, in one of the ways that exporters write it."""
    dtype = I32 if g.is_tflite else I64
    if g.opset >= 15 and not g.is_tflite and g.chance(0.3):
        return g.op("Shape", x, shape=[1], dtype=dtype, start=axis, end=axis + 1)
    sizes = g.op("Shape", x, shape=[x.rank], dtype=dtype)
    if g.chance(0.3):
        return sliced(g, sizes, 0, axis, axis + 1)
    return g.unsqueeze(g.op("Gather", sizes, axis, shape=[], axis=0), 0)


def joined(g: Draft, parts: Sequence[Value], axis: int) -> Value:
    total = each(lambda *sizes: sum(sizes), *(part.shape[axis] for part in parts))
    shape = replaced(parts[0].shape, axis, total)
    return g.op("Concat", *parts, shape=shape, axis=g.spelt(axis, len(shape)))


def regrouped(g: Draft, x: Value, groups: Sequence[Sequence[int]]) -> Value:
    """Reshapes `x` so that each axis has the size of a group of its old ones."""
    shape = [product(x.shape[axis] for axis in group) for group in groups]
    inferred = g.between(0, 2 * len(groups))
    parts = []
    for place, (dim, group) in enumerate(zip(shape, groups, strict=True)):
        if place == inferred:
            parts.append(g.constant([-1]))
        elif list(group) == [place] and not g.is_tflite and g.chance(0.4):
            parts.append(g.constant([0]))
        elif isinstance(dim, int) and (not group or g.chance(0.8)):
            parts.append(g.constant([dim]))
        else:
            parts.append(size_of(g, x, group[0]))
            for axis in group[1:]:
                parts[-1] = g.binary("Mul", parts[-1], size_of(g, x, axis))
    known = [int(part.data[0]) for part in parts if part.data is not None]
    return g.op(
        "Reshape", x, known if len(known) == len(parts) else joined(g, parts, 0), shape=shape
    )


def reshape(g: Draft, x: Value) -> Value | None:
    kind, axis = g.between(0, 5), g.between(0, x.rank)
    if kind == 0:
        return g.unsqueeze(x, axis) if x.rank < 5 else None
    if kind == 1:
        return g.squeeze(x, x.shape.index(1)) if 1 in x.shape else None
    if kind == 2 and x.rank and not g.is_tflite:
        shape = [product(x.shape[:axis]), product(x.shape[axis:])]
        return g.op("Flatten", x, shape=shape, axis=axis)
    if not x.rank:
        return None
    groups: list[list[int]] = [[]]
    for old in g.shuffled(range(x.rank)) if g.chance(0.3) else range(x.rank):
        groups += [[]] * bool(groups[-1] and g.chance(0.6))
        groups[-1].append(old)
    return regrouped(g, x, groups)


def sliced(g: Draft, x: Value, axis: int, start: int, end: int, step: int = 1) -> Value:
    def length(size: int) -> int:
        first = max(start, -size) if step < 0 and size else start
        return len(range(size)[first:end:step])

    shape, axes = replaced(x.shape, axis, each(length, x.shape[axis])), [g.spelt(axis, x.rank)]
    if g.opset < 10:
        return g.op("Slice", x, shape=shape, starts=[start], ends=[end], axes=axes)
    return g.op("Slice", x, [start], [end], axes, [step], shape=shape)


def slicing(g: Draft, x: Value, axis: int | None = None) -> Value | None:
    if not x.rank:
        return None
    axis = g.axis(x) if axis is None else axis
    bounds = [(0, g.between(1, 6), 1), (-g.between(1, 4), END, 1), (0, END, 1)]
    if x.shape[axis] != 1:
        bounds += [(1, END, 1), (0, -1, 1), (1, 3, 1)]
    if g.opset >= 10:
        bounds += [(0, END, g.between(2, 3)), (-1, -END, -1), (-1, -END, -2)]
    return sliced(g, x, axis, *g.pick(*bounds))


def gather(g: Draft, x: Value) -> Value | None:
    if not x.rank or x.rank > 4 or is_large(x):
        return None
    axis = g.axis(x)
    size = x.shape[axis] if isinstance(x.shape[axis], int) else g.between(1, 2)
    if not size or not isinstance(size, int):
        return None
    least = -size if g.opset >= 11 and not g.is_tflite else 0
    shapes: list[list[Dim]] = [[], [1], [3], [2, 2], [g.batch]]
    dtype, shape = g.pick(I32, I64), g.pick(*shapes)
    indices = g.operand(shape, dtype, lambda s: np.asarray(g.rng.integers(least, size, s), dtype))
    result = replaced(x.shape, axis, *shape)
    return g.op("Gather", x, indices, shape=result, axis=g.spelt(axis, x.rank))


def concatenation(g: Draft, x: Value) -> Value | None:
    if not x.rank or is_large(x):
        return None
    axis = g.axis(x)
    alike = [y for y in g.readable() if y.dtype == x.dtype and y.shape == x.shape]
    parts = [x]
    for _ in range(g.pick(0, 1, 1, 1, 2)):
        new = replaced(x.shape, axis, g.dim())
        parts.append(g.pick(x, *alike) if g.chance(0.5) else g.operand(new, x.dtype))
    if len(set(parts)) > 1 and not g.is_tflite:
        g.avoid(
            "ONNX Runtime joins an empty tensor whose other axes do not match",
            parts,
            lambda *arrays: len({tuple(replaced(a.shape, axis)) for a in arrays}) > 1,
        )
    return joined(g, g.shuffled(parts), axis)


def split(g: Draft, x: Value) -> Value | None:
    if not x.rank or x.dtype not in (F32, I32, I64):
        return None
    axis = g.axis(x)
    size, inputs = x.shape[axis], list[Any]([x])
    options: dict[str, Any] = {"axis": g.spelt(axis, x.rank)}
    if isinstance(size, int) and size > 1 and (size % 2 or g.chance(0.5)):
        first = g.between(1, size - 1)
        sizes: list[Dim] = [first, size - first]
        if g.opset >= 13:
            inputs.append(sizes)
        else:
            options["split"] = sizes
    elif size != 1 and not g.is_tflite:
        sizes = [each(lambda n: (n + 1) // 2, size), each(lambda n: n // 2, size)]
        options |= {"num_outputs": 2} if g.opset >= 18 else {}
    else:
        return None
    parts = g.ops(
        "Split", inputs, [(x.dtype, replaced(x.shape, axis, n)) for n in sizes], **options
    )
    return joined(g, parts[::-1], axis) if g.chance(0.4) else g.pick(*parts)


def padded(
    g: Draft, x: Value, amounts: list[int], mode: str = "constant", fill: float = 0
) -> Value:
    """`amounts` has those before each axis, then those after."""
    added = [a + b for a, b in zip(amounts[: x.rank], amounts[x.rank :], strict=True)]
    shape = [each(lambda a, b: max(a + b, 0), *pair) for pair in zip(x.shape, added, strict=True)]
    if g.opset < 11:
        return g.op("Pad", x, shape=shape, pads=amounts, mode=mode, value=float(fill))
    value = np.array(fill, x.dtype) if fill or g.chance(0.2) else None
    return g.op("Pad", x, amounts, value, shape=shape, mode=mode)


def pad(g: Draft, x: Value) -> Value | None:
    if not 0 < x.rank < 5 or is_large(x) or not x.is_real:
        return None
    mode = g.pick("constant", "constant", "reflect", *["edge"] * (not g.is_tflite))
    amounts = [0] * 2 * x.rank
    for axis in {g.axis(x), g.axis(x)}:
        size = x.shape[axis]
        if mode == "constant":
            may_crop = isinstance(size, int) and size > 2 and not g.is_tflite
            amounts[axis], amounts[axis + x.rank] = g.between(-may_crop, 2), g.between(0, 2)
        elif isinstance(size, int) and size > 1:
            amounts[axis], amounts[axis + x.rank] = g.between(0, 1), g.between(0, min(size - 1, 2))
    return padded(g, x, amounts, mode, g.pick(0, 0, 1.5) if mode == "constant" else 0)


def repetition(g: Draft, x: Value) -> Value | None:
    if not x.rank or is_large(x) or x.dtype not in (F32, I32, I64):
        return None
    if g.is_tflite or g.chance(0.5):
        counts = [g.pick(1, 1, 1, 2, 3) for _ in x.shape]
        shape = [product(pair) for pair in zip(x.shape, counts, strict=True)]
        return g.op("Tile", x, counts, shape=shape)
    source, axis = next(iter(g.inputs)), g.axis(x)
    if not source.rank:
        return None
    parts = [g.constant([1]) for _ in x.shape]
    if x.shape[axis] == 1:
        parts[axis], shape = size_of(g, source, 0), replaced(x.shape, axis, source.shape[0])
    elif x.rank < 5:
        parts, shape = [g.constant([2]), *parts], [2, *x.shape]
    else:
        return None
    return g.op("Expand", x, joined(g, parts, 0), shape=shape)


# Products


def matrix_product(g: Draft, x: Value) -> Value | None:
    if not x.is_real or not 1 + g.is_tflite <= x.rank <= 4 or is_large(x):
        return None
    kind, columns = g.between(0, 5), g.size()
    if kind == 0 and x.rank > 1:
        return g.matmul(g.operand([columns, x.shape[-2]]), x)
    if kind == 1 and x.rank > 1 and largest(x.shape[-2]) < 30:
        return g.matmul(x, g.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]))
    if kind == 2 and not g.is_tflite:
        return g.matmul(x, g.operand(x.shape[-1:]))
    if kind == 3 and x.rank == 2 and not g.is_tflite:
        flip_a, flip_b = g.between(0, 1), g.between(0, 1)
        shape = [x.shape[flip_a], columns]
        b = g.operand([x.shape[1 - flip_a], columns][:: -1 if flip_b else 1])
        c = None if g.opset >= 11 and g.chance(0.3) else g.operand(g.narrowed(shape))
        factors: dict[str, Any] = {"alpha": g.pick(1.0, 0.5), "beta": g.pick(1.0, -2.0)}
        return g.op("Gemm", x, b, c, shape=shape, transA=flip_a, transB=flip_b, **factors)
    batch = g.narrowed(x.shape[:-2]) if kind == 4 else []
    return g.matmul(x, g.operand([*batch, x.shape[-1], columns]))


def fixed_size(x: Value, axis: int) -> int | None:
    sizes = fixed([x.shape[axis]])
    return sizes[0] or None if sizes else None


MOVES: list[Step] = [transposition, reshape, reshape, slicing, gather, concatenation, split]
MOVES += [pad, repetition]
PORTABLE: list[Step] = [function, function, activation, arithmetic, arithmetic, arithmetic]
PORTABLE += [selection, conversion, reduction, reduction, softmax, cumulative_sum, ranking]
PORTABLE += [matrix_product, matrix_product, *MOVES]
