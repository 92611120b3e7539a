"""Less common ONNX operators. The proof about rows must know how each treats an axis."""

import numpy as np

from tests.generated import steps
from tests.generated.draft import BOOL, F32, I64, Dim, Draft, Value, broadcast, each, replaced
from tests.generated.steps import Step, fixed_size


def places(g: Draft, shape: list[Dim], size: int) -> Value:
    return g.operand(shape, I64, lambda s: np.asarray(g.rng.integers(0, size, s)))


def gather_elements(g: Draft, x: Value) -> Value | None:
    if not x.rank or g.opset < 11:
        return None
    axis = g.axis(x)
    shape = replaced(x.shape, axis, g.pick(x.shape[axis], 2))
    indices = places(g, shape, fixed_size(x, axis) or g.between(1, 2))
    return g.op("GatherElements", x, indices, shape=shape, axis=g.spelt(axis, x.rank))


def gather_nd(g: Draft, x: Value) -> Value | None:
    if x.rank < 2 or g.opset < 12:
        return None
    batch = g.between(0, 1)
    outer = [*x.shape[:batch], g.pick(2, x.shape[0])]
    indices = places(g, [*outer, 1], fixed_size(x, batch) or g.between(1, 2))
    if batch:
        reason = "ONNX Runtime does not check that GatherND's operands have one batch"
        g.avoid(reason, [x, indices], lambda a, b: len(a) != len(b))
    return g.op("GatherND", x, indices, shape=[*outer, *x.shape[batch + 1 :]], batch_dims=batch)


def scatter(g: Draft, x: Value) -> Value | None:
    """One place along the axis, so that no two updates meet."""
    if not x.rank or g.opset < 11 or not x.is_real:
        return None
    axis = g.pick(0, g.axis(x))
    shape, size = replaced(x.shape, axis, 1), fixed_size(x, axis) or g.between(1, 2)
    if axis == 0 and g.chance(0.5):
        return g.op("ScatterND", x, places(g, [1, 1], size), g.operand(shape))
    return g.op("ScatterElements", x, places(g, shape, size), g.operand(shape), axis=axis)


def one_hot(g: Draft, x: Value) -> Value | None:
    if x.dtype != I64 or x.rank > 3 or g.opset < 11:
        return None
    axis = g.between(0, x.rank)
    shape = [*x.shape[:axis], 4, *x.shape[axis:]]
    return g.op("OneHot", x, 4, [0.5, 2.0], shape=shape, dtype=F32, axis=g.spelt(axis, len(shape)))


def compress(g: Draft, x: Value) -> Value | None:
    if not x.rank:
        return None
    axis, kept = g.axis(x), g.numbers([7], BOOL)
    kept = np.append(True, kept)[: fixed_size(x, axis) or g.between(2, 5)]
    shape = replaced(x.shape, axis, each(lambda n: int(kept[:n].sum()), x.shape[axis]))
    return g.op("Compress", x, kept, shape=shape, axis=axis)


def einsum(g: Draft, x: Value) -> Value | None:
    if not 0 < x.rank < 5 or g.opset < 12 or not x.is_real:
        return None
    g.leave_out("ONNX Runtime's Einsum does not expect an empty tensor", x.shape)
    shared = g.shuffled({g.axis(x), g.axis(x)})
    kept = [axis for axis in range(x.rank) if g.chance(0.8)]
    kept = g.shuffled(kept) if g.chance(0.3) else kept
    a, b, y = ("".join("ijkl"[axis] for axis in axes) for axes in (range(x.rank), shared, kept))
    other = g.operand([x.shape[axis] for axis in shared])
    return g.op("Einsum", x, other, shape=[x.shape[i] for i in kept], equation=f"{a},{b}->{y}")


def variadic(g: Draft, x: Value) -> Value | None:
    if not x.is_real:
        return None
    operands = [x, *(g.operand(g.narrowed(x.shape)) for _ in range(g.between(0, 2)))]
    op = g.pick("Sum", "Mean", "Max", "Min")
    return g.op(op, *g.shuffled(operands), shape=broadcast(*(y.shape for y in operands)))


def reversal(g: Draft, x: Value) -> Value | None:
    if x.rank < 2 or g.opset < 10:
        return None
    time = g.between(0, 1)
    most = fixed_size(x, time) or 2
    lengths = g.operand([x.shape[1 - time]], I64, lambda s: g.rng.integers(1, most + 1, s))
    return g.op("ReverseSequence", x, lengths, time_axis=time, batch_axis=1 - time)


def hardmax(g: Draft, x: Value) -> Value | None:
    if not x.rank or not x.is_real or not x.is_exact:
        return None
    return g.op("Hardmax", x, axis=g.spelt(g.axis(x), x.rank))


def local_norm(g: Draft, x: Value) -> Value | None:
    return g.op("LRN", x, size=3, alpha=0.5) if x.rank == 4 and x.is_real else None


def non_zero_count(g: Draft, x: Value) -> Value | None:
    """Goes through a tensor whose size depends on the data."""
    if not x.rank or not x.is_real or not x.is_exact:
        return None
    found = g.op("NonZero", g.binary("Greater", x, 0.0, dtype=BOOL), shape=[x.rank, 1], dtype=I64)
    count = g.cast(steps.size_of(g, found, 1), F32)
    g.unreadable.add(found)
    return g.binary("Add", x, count)


RARE: list[Step] = [gather_elements, gather_nd, scatter, one_hot, compress, einsum, variadic]
RARE += [reversal, hardmax, local_norm, non_zero_count]


def any_of_them(g: Draft, x: Value) -> Value | None:
    return g.pick(*RARE)(g, x)
