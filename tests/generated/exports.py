"""What PyTorch's exporters and ONNX's tools write round attention, and near misses of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from tests.generated import quantised, steps
from tests.generated.draft import BOOL, F32, I8, I64, U8, Dim, Draft, Value, broadcast, product
from tests.generated.formulas import LOWEST, number
from tests.generated.steps import size_of

# A size, with the list of one that holds it.
Size = tuple[Dim, Value]


def measured(g: Draft, x: Value, axis: int) -> Size:
    dim = x.shape[axis]
    return dim, g.constant([dim]) if isinstance(dim, int) and g.chance(0.5) else size_of(g, x, axis)


def given(g: Draft, size: int) -> Size:
    return size, g.constant([size])


def times(g: Draft, a: Size, b: Size) -> Size:
    return product([a[0], b[0]]), g.binary("Mul", a[1], b[1])


def reshaped(g: Draft, x: Value, sizes: Sequence[Size], may_miss: bool = True) -> Value:
    """At times two of the sizes change places, and a second reshape puts them back."""
    parts, first = [part for _, part in sizes], g.between(0, len(sizes) - 2)
    if may_miss and g.chance(0.03):
        swapped = [*sizes[:first], sizes[first + 1], sizes[first], *sizes[first + 2 :]]
        y = reshaped(g, x, swapped, may_miss=False)
        order = [*range(first), first + 1, first, *range(first + 2, len(sizes))]
        return g.transpose(y, order) if g.chance(0.7) else reshaped(g, y, sizes, may_miss=False)
    if is_open := g.chance(0.5):
        parts[g.between(0, len(parts) - 1)] = g.constant([-1])
    g.may_lose_reshapes = True
    options: dict[str, Any] = {"allowzero": 1} if g.opset >= 14 and g.chance(0.3) else {}
    if options and is_open:
        g.avoid("the standard forbids sizes of 0 and -1 with allowzero", [x], lambda a: not a.size)
    shape = [dim for dim, _ in sizes]
    return g.op("Reshape", x, steps.joined(g, parts, 0), shape=shape, **options)


def expanded(g: Draft, x: Value, sizes: Sequence[Size]) -> Value:
    wanted = steps.joined(g, [part for _, part in sizes], 0)
    if g.chance(0.5):  # In PyTorch, a size of -1 keeps the old one.
        ones = g.constant([1] * len(sizes))
        wanted = g.where(g.op("Equal", wanted, [-1] * len(sizes), dtype=BOOL), ones, wanted)
    return g.op("Expand", x, wanted, shape=broadcast(x.shape, [dim for dim, _ in sizes]))


def positions(g: Draft, size: Size, axis: int, rank: int, start: int = 0) -> Value:
    end = g.squeeze(g.binary("Add", size[1], [start]) if start else size[1], 0)
    places = g.op("Range", g.constant(start), end, 1, shape=[size[0]])
    for at in range(rank):
        places = places if at == axis else g.unsqueeze(places, at)
    return places


def picked_by_number(g: Draft, table: Value, rows: Value, columns: Value) -> Value:
    """`table[rows, columns]`, as either exporter writes it."""
    shape = broadcast(rows.shape, columns.shape)
    if g.chance(0.5):
        width = size_of(g, table, 1)
        width = g.binary("Sub", width, [1]) if g.chance(0.1) else width
        places = g.binary("Add", g.binary("Mul", rows, width), columns)
        flat = g.op("Reshape", table, [-1], shape=[product(table.shape)])
        return g.op("Gather", flat, places, shape=shape, axis=0)
    both = g.op("Shape", g.op("Add", rows, columns, shape=shape), shape=[len(shape)])
    pair = [g.unsqueeze(g.op("Expand", x, both, shape=shape), len(shape)) for x in (rows, columns)]
    places = steps.joined(g, pair[:: -1 if g.chance(0.1) else 1], len(shape))
    return g.op("GatherND", table, places, shape=shape)


def numbered_rows(g: Draft) -> Value:
    """Each row picks from itself by its number, or nearly so."""
    table = g.input([g.batch, g.dim(0.5, least=1)])
    g.leave_out("ONNX Runtime checks no index of an empty table", table.shape)
    rows = positions(g, measured(g, table, 0), 0, 2)
    miss = g.between(0, 11)
    if miss == 0:
        rows = g.binary(*g.pick(("Div", rows, 2), ("Mul", rows, 0), ("Sub", rows, 1)))
    elif miss == 1:
        rows = g.binary("Sub", g.binary("Sub", size_of(g, table, 0), [1]), rows)
    if g.chance(0.6):
        columns = positions(g, measured(g, table, 1), 1, 2, g.pick(*[0] * 6, -1))
    else:
        columns = g.input([g.batch, 2], I64, lambda shape: g.rng.integers(-1, 1, shape))
    y = picked_by_number(g, table, rows, columns)
    if miss == 2:
        y = g.binary("Add", y, g.cast(g.pick(rows, g.binary("Mul", rows, 2)), F32))
    return g.matmul(g.unsqueeze(y, 2), g.weights(1, 3))


def padding_mask(g: Draft, batch: Size, queries: Size, keys: Size) -> Value:
    """Terms for the scores, from a row of flags for each sequence."""
    flags = g.input([batch[0], keys[0]], I64, lambda shape: g.numbers(shape, BOOL).astype(I64))
    if queries[0] == 1 and g.chance(0.3):
        queries = given(g, 3)
    sizes = [batch, given(g, 1), queries, keys]
    low = g.constant(g.pick(LOWEST, LOWEST, -30.0))
    if g.chance(0.6):
        small = g.unsqueeze(g.unsqueeze(flags, 1), 2)
        hidden = g.binary("Sub", 1.0, g.cast(expanded(g, small, sizes), F32))
        return g.where(g.cast(hidden, BOOL), low, hidden)
    places = [positions(g, size, axis, 4) for size, axis in ((batch, 0), (keys, 3))]
    seen = picked_by_number(g, g.cast(flags, BOOL), *places)
    asking = positions(g, queries, 2, 4, g.pick(*[0] * 6, -1))
    is_asking = g.op("GreaterOrEqual", asking, g.pick(*[0] * 6, 1), dtype=BOOL)
    seen = g.binary("And", g.binary("And", g.constant(True), is_asking), seen)
    return g.where(expanded(g, seen, sizes) if g.chance(0.5) else seen, g.constant(0.0), low)


def softmax(g: Draft, scores: Value) -> Value:
    if g.chance(0.75):
        return g.op("Softmax", scores, axis=-1)
    cut = scores.rank - g.pick(1, 1, 1, 1, 2)
    shape = [product(scores.shape[:cut]), product(scores.shape[cut:])]
    flat = g.op("Flatten", scores, shape=shape, axis=g.spelt(cut, scores.rank))
    shares = g.op("Softmax", flat, axis=g.pick(-1, -1, -1, 1, 1, 0))
    g.may_lose_reshapes = True
    sizes = g.op("Shape", scores, shape=[scores.rank], dtype=I64)
    return g.op("Reshape", shares, sizes, shape=scores.shape)


def root_of_scale(g: Draft, q: Value) -> Value:
    size = g.cast(size_of(g, q, g.pick(3, 3, 3, 2)), F32)
    return g.op("Sqrt", g.binary("Div", [1.0], g.op("Sqrt", size)))


def attention(g: Draft) -> Value:
    count, size = g.pick(1, 2, 2, 3), g.pick(1, 2, 3, 4)
    heads, depth = given(g, count), given(g, size)
    x = g.input([g.batch, g.dim(0.6), 3])
    memory = x if g.chance(0.6) else g.input([1 if g.chance(0.1) else g.batch, g.dim(0.6), 3])
    batch, queries, keys = measured(g, x, 0), measured(g, x, 1), measured(g, memory, 1)

    def project(source: Value, length: Size) -> Value:
        y = g.matmul(source, g.weights(3, count * size))
        split = reshaped(g, y, [measured(g, source, 0), length, heads, depth])
        return g.transpose(split, [0, 2, 1, 3])

    def fold(y: Value) -> Value:
        outer = times(g, measured(g, y, 0) if g.chance(0.3) else batch, heads)
        return reshaped(g, y, [outer, measured(g, y, 2), measured(g, y, 3)])

    q, k, v = project(x, queries), project(memory, keys), project(memory, keys)
    mask = padding_mask(g, batch, queries, keys) if g.chance(0.8) else None
    if g.chance(0.45):
        scores = g.matmul(fold(q), g.transpose(fold(k), [0, 2, 1]))
        if mask:
            apart = [batch, heads] if count == 1 or g.chance(0.85) else [heads, batch]
            scores = g.binary("Add", reshaped(g, scores, [*apart, queries, keys]), mask)
            scores = reshaped(g, scores, [times(g, batch, heads), queries, keys])
        y = reshaped(g, g.matmul(softmax(g, scores), fold(v)), [batch, heads, queries, depth])
        return g.transpose(y, [0, 2, 1, 3])
    if g.chance(0.5):
        sizes = [measured(g, k, axis) for axis in (0, 1, 3, 2)]
        folded = reshaped(g, k, [times(g, *sizes[:2]), sizes[3], sizes[2]])
        k = reshaped(g, g.transpose(folded, g.pick(*[[0, 2, 1]] * 8, [1, 0, 2], [0, 1, 2])), sizes)
    else:
        k = g.transpose(k, [0, 1, 3, 2])
    if g.chance(0.6):
        root = root_of_scale(g, q) if g.chance(0.6) else number(g, 0.7)
        q, k = g.binary("Mul", q, root), g.binary("Mul", k, root)
    scores = g.matmul(q, k)
    if mask and g.chance(0.3):
        measure = g.op("Shape", scores, shape=[4], dtype=I64)
        shape = broadcast(mask.shape, scores.shape)
        hidden = g.op("Expand", g.cast(mask, BOOL), measure, shape=shape)
        scores = g.where(hidden, g.constant(LOWEST), scores)
    elif mask:
        scores = g.binary("Add", scores, mask)
    y = g.matmul(softmax(g, scores), v)
    if g.chance(0.3):
        y = reshaped(g, y, [measured(g, y, 0), heads, queries, depth])
    return g.transpose(y, [0, 2, 1, 3])


def rounded_attention(g: Draft) -> Value:
    """As a static quantiser leaves it, with some of its tensors left out."""
    dtype, share = g.pick(I8, U8), g.pick(0.4, 0.7, 1)
    outer: list[Dim] = g.pick([g.batch, 2], [g.batch, 1], [g.batch])
    queries, keys, depth = g.dim(0.3), g.dim(0.3), g.pick(1, 3, 4, 5)

    def rounded(x: Value, reach: float, chance: float = share) -> Value:
        if not g.chance(chance):
            return x
        return quantised.through_integers(g, x, *quantised.encoding(g, dtype, reach))

    def operand(length: Dim, as_columns: bool = False) -> Value:
        leading = [1 if g.chance(0.1) else dim for dim in outer]
        order = [0, 2, 1, 3] if len(leading) == 2 else [0, 1, 2]
        x = g.input([[*leading, length, depth][axis] for axis in order])
        if as_columns:
            order[-2:] = order[-1], order[-2]
        is_early = g.chance(0.3)
        x = g.transpose(rounded(x, 2, 0.9 * is_early), order)
        x = rounded(x, 2, 0.9 * (not is_early))
        return rounded(g.binary("Mul", x, number(g, 0.7)), 2) if g.chance(0.15) else x

    scores = rounded(g.matmul(operand(queries), operand(keys, True)), 6)
    if g.chance(0.7):
        stored = g.constant(np.array(g.pick(100, 100, 3), dtype))
        divisor = quantised.dequantise(
            g, stored, np.array(0.02, F32), np.array(g.pick(0, 9), dtype)
        )
        scores = rounded(g.binary("Div", scores, g.pick(divisor, number(g, 2))), 3)
    for _ in range(g.pick(0, 1, 1, 2)):
        shape = g.narrowed([*outer, queries, keys])
        if g.chance(0.6):
            scores = rounded(g.binary("Add", scores, rounded(g.operand(shape), 2)), 4)
        else:
            branches = [scores, g.constant(-30.0)][:: g.pick(1, -1)]
            scores = rounded(g.where(g.operand(shape, BOOL), *branches), 4)
    shares = g.op("Softmax", scores, axis=-1)
    if g.chance(0.2):
        shares = rounded(shares, 1)
        shares = g.where(g.op("IsNaN", shares, dtype=BOOL), g.constant(0.0), shares)
    return g.matmul(rounded(shares, 1, 0.8), operand(keys))


def broadcast_arithmetic(g: Draft) -> Value:
    """Operators on tensors that were made larger first."""
    whole = g.input(g.shape(g.between(1, 4)))

    def larger() -> Value:
        small = g.operand(g.narrowed(whole.shape)) if g.chance(0.8) else g.constant(1.5)
        if g.chance(0.5):
            sizes = g.op("Shape", whole, shape=[whole.rank], dtype=I64)
            return g.op("Expand", small, sizes, shape=whole.shape)
        kept = range(g.between(0, whole.rank - 1), whole.rank)
        return expanded(g, small, [g.pick(measured(g, whole, i), given(g, 1)) for i in kept])

    y = larger()
    for _ in range(g.between(1, 3)):
        other = g.pick(larger, lambda: whole, lambda: number(g, 0.5))()
        if g.chance(0.3):
            y = g.where(g.binary("Less", larger(), 0.0, dtype=BOOL), y, other)
        else:
            y = g.binary(g.pick("Add", "Sub", "Mul"), *g.shuffled([y, other]))
    return g.binary("Add", y, whole) if g.chance(0.5) else y


def branch_on_size(g: Draft) -> Value:
    """As PyTorch squeezes an axis whose size it does not know."""
    x = g.input([g.batch, g.pick(1, 1, 2, g.dim(1)), 2])
    y = reshaped(g, x, [measured(g, x, axis) for axis in range(3)]) if g.chance(0.5) else x
    is_one = g.op("Equal", size_of(g, y, g.pick(1, 1, 1, 0)), [1], dtype=BOOL)
    branches = {}
    for name, op in ("then_branch", "Neg"), ("else_branch", "Abs"):
        result = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        branches[name] = helper.make_graph(
            [helper.make_node(op, [y.name], [name])], name, [], [result]
        )
    return g.op("If", is_one, shape=y.shape, dtype=F32, **branches)
