"""Steps that keep the first axis's size, at least while it is small, yet relate its slices."""

from tests.generated import layers, rare_steps, steps
from tests.generated.draft import F32, I32, I64, Draft, Value, replaced
from tests.generated.steps import END, Step, size_of, sliced, walk


def first_few(g: Draft, x: Value) -> Value | None:
    count = g.between(2, 6)
    return sliced(g, x, 0, *g.pick((0, count), (-count, END)))


def any_slice(g: Draft, x: Value) -> Value | None:
    return steps.slicing(g, x, 0)


def running_sum(g: Draft, x: Value) -> Value | None:
    return steps.cumulative_sum(g, x, 0)


def shift(g: Draft, x: Value) -> Value | None:
    by = g.between(1, 3)
    if x.rank > 4:
        return None
    longer = steps.padded(g, x, [by] + [0] * (2 * x.rank - 1))
    return g.binary("Add", x, sliced(g, longer, 0, 0, -by))


def rotation(g: Draft, x: Value) -> Value | None:
    by = g.between(1, 4)
    return steps.joined(g, [sliced(g, x, 0, by, END), sliced(g, x, 0, 0, by)], 0)


def count_as_number(g: Draft, x: Value) -> Value | None:
    count, kind = size_of(g, x, 0), g.between(0, 2)
    if kind == 0:
        count = g.binary("Div", count, [g.between(3, 5)])
    real = g.cast(count, F32)
    return g.binary(g.pick("Add", "Mul"), x, g.binary("Max", real, 3.0) if kind == 1 else real)


def positions(g: Draft, x: Value) -> Value | None:
    if g.opset < 11:
        return None
    count = g.squeeze(size_of(g, x, 0), 0)
    places = g.op(
        "Range", g.constant(0), count, 1, shape=x.shape[:1], dtype=I32 if g.is_tflite else I64
    )
    if g.chance(0.5):
        places = g.binary("Div", places, g.between(2, 3))
    if g.chance(0.4):
        return g.op("Gather", x, places, axis=0)
    while places.rank < x.rank:
        places = g.unsqueeze(places, 1)
    return g.binary("Add", x, g.cast(places, F32))


def statistic(g: Draft, x: Value) -> Value | None:
    axes = g.pick([0], list(range(x.rank)))
    return g.binary("Sub", x, g.reduce(g.pick("ReduceMean", "ReduceMax", "ReduceSum"), x, axes))


def elsewhere(g: Draft, x: Value) -> Value | None:
    """Moves the rows to another axis for a step, which may or may not work along that one."""
    if x.rank < 2:
        return None
    axis = g.between(1, x.rank - 1)
    order = replaced(replaced(range(x.rank), 0, axis), axis, 0)
    swap = [i for i in order if isinstance(i, int)]
    inner: list[Step] = [steps.softmax, steps.cumulative_sum, steps.function, steps.slicing]
    return g.transpose(walk(g, g.transpose(x, swap), inner, 1), swap)


def scramble(g: Draft, x: Value) -> Value | None:
    """Leaves the rows' shape by a reshape or a transpose, and returns by a reshape."""
    if x.rank < 2:
        return None
    if g.chance(0.4):
        y = steps.transposition(g, x) or x
    else:
        others = list(range(1, x.rank))
        y = steps.regrouped(g, x, g.pick([others, [0]], [[0, *others]], [[0, 1], others[1:]]))
        y = walk(g, y, [steps.softmax, steps.cumulative_sum, steps.function], 1)
    sizes = g.op("Shape", x, shape=[x.rank], dtype=I32 if g.is_tflite else I64)
    return g.op("Reshape", y, sizes, shape=x.shape)


def similarity(g: Draft, x: Value) -> Value | None:
    if x.rank != 2:
        return None
    other = g.input([g.dim(0.8), x.shape[1]]) if g.chance(0.5) else x
    scores = g.matmul(x, g.transpose(other, [1, 0]))
    return scores if g.chance(0.4) else g.matmul(g.op("Softmax", scores, axis=1), other)


def beside(g: Draft, x: Value) -> Value | None:
    """Another input, which has no rows."""
    return g.binary("Mul", x, g.input(g.pick([], [1], x.shape[1:], x.shape[-1:])))


def triangle(g: Draft, x: Value) -> Value | None:
    if x.rank != 2:
        return None
    if g.opset >= 14 and g.chance(0.7):
        return g.op("Trilu", x, g.between(-3, 3), upper=g.between(0, 1))
    return g.binary("Add", x, g.op("EyeLike", x, k=g.between(-3, 0)))


def signal(g: Draft, x: Value) -> Value | None:
    """The rows are the samples of one signal."""
    if x.rank > 2:
        return None
    y = g.unsqueeze(g.unsqueeze(x, 0) if x.rank == 1 else g.transpose(x, [1, 0]), 0)
    channels, reach = steps.fixed_size(y, 1), g.between(1, 3)
    if not channels:
        return None
    weights = g.weights(channels, channels, 3, depth=channels)
    y = g.squeeze(g.op("Conv", y, weights, pads=[reach, reach], dilations=[reach]), 0)
    return g.squeeze(y, 0) if x.rank == 1 else g.transpose(y, [1, 0])


def stretch(g: Draft, x: Value) -> Value | None:
    return layers.resized(g, x, [g.pick(1.25, 1.5), *[1.0] * (x.rank - 1)], "nearest")


def along_first(g: Draft, x: Value) -> Value | None:
    if g.opset >= 11 and g.chance(0.4):
        results = [(F32, x.shape), (I64, x.shape)]
        ordered, places = g.ops("TopK", [x, size_of(g, x, 0)], results, axis=0)
        g.unreadable.add(places)
        return ordered
    return g.op(g.pick("Softmax", "LogSoftmax"), x, axis=g.spelt(0, x.rank))


PORTABLE: list[Step] = [first_few, first_few, any_slice, running_sum, shift, rotation, positions]
PORTABLE += [count_as_number, statistic, elsewhere, scramble, scramble, similarity, beside]
ONNX: list[Step] = [*PORTABLE, triangle, signal, stretch, along_first, layers.recurrent]
ONNX += [rare_steps.any_of_them] * 4


def related_rows(g: Draft) -> Value:
    x = g.input(g.shape(g.pick(1, 2, 2, 2, 3, 4)))
    x = dense(g, x) if g.chance(0.6) else x
    x = walk(g, x, PORTABLE if g.is_tflite else ONNX, 1)
    return dense(g, x) if g.chance(0.3) else x


def dense(g: Draft, x: Value) -> Value:
    """Weights are what makes it pay to merge rows."""
    depth = steps.fixed_size(x, -1) if x.rank > 1 else None
    return g.matmul(x, g.weights(depth, g.size(), depth=depth)) if depth else x
