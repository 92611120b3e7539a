"""Operators that move elements without looking at them.

Each is stated once, as a function that draws random parameters and gives the node with its answer
in NumPy. That answer is the oracle for the types that LiteRT does not run.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytest

from tests.support import (
    Array,
    Case,
    Model,
    Quant,
    Tensor,
    check,
    covers,
    random_quant,
    random_shape,
    random_tensor,
    refusal,
)
from tests.support.dtypes import NUMPY_TYPES, as_array

Rng = np.random.Generator
ALL_TYPES = list(NUMPY_TYPES)


@dataclass
class Call:
    """Arrays among the operands are data, which the request sends; the rest are constants."""

    operands: list[Any]
    results: list[Array]
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass
class Draw:
    rng: Rng
    dtype: str
    quant: Quant | None

    def data(self, shape: Any) -> Array:
        return random_tensor(self.rng, shape, self.dtype)

    def any_data(self, least_rank: int = 1, most_rank: int = 4) -> Array:
        """Small, but now and then with an axis that spans several vectors."""
        shape = random_shape(self.rng, (least_rank, most_rank), high=4)
        if shape and self.flip():
            shape[self.below(len(shape))] = self.between(15, 70)
        return self.data(shape)

    def between(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high, endpoint=True))

    def below(self, end: int) -> int:
        return self.between(0, end - 1)

    def flip(self) -> bool:
        return bool(self.below(2))

    def axis(self, rank: int) -> int:
        return self.between(-rank, rank - 1)

    def indices(self, sizes: Any, shape: Any) -> "Indices":
        return Indices(self.rng.integers(0, sizes, shape, np.int32))

    @property
    def zero(self) -> Any:
        return b"" if self.dtype == "BYTES" else self.quant.zero_point if self.quant else 0


@dataclass
class Indices:
    """Sent by the request, but not of the type under test."""

    values: Array


Statement = Callable[[Draw], Call]
STATEMENTS: dict[str, tuple[Statement, list[str]]] = {}
EVERY = " ".join(ALL_TYPES)
PLAIN = EVERY.replace("BYTES", "")
COMMON = "FP32 UINT8 INT8 INT16 INT32 INT64"


def states(op: str, litert_types: str) -> Callable[[Statement], Statement]:
    def register(statement: Statement) -> Statement:
        STATEMENTS[op] = statement, litert_types.split()
        return statement

    return register


def padded(x: Array, pads: Any, value: Any) -> Array:
    result = np.full(np.add(x.shape, np.sum(pads, 1)), value, x.dtype)
    result[tuple(slice(p[0], p[0] + n) for p, n in zip(pads, x.shape, strict=True))] = x
    return result


@states("RESHAPE", EVERY)
def reshape(d: Draw) -> Call:
    x = d.any_data()
    shape = d.rng.permutation([*x.shape, 1]).tolist()
    shape[d.below(len(shape))] = -1
    if d.flip():
        return Call([x], [x.reshape(shape)], {"new_shape": shape})
    return Call([x, shape], [x.reshape(shape)])


@states("SQUEEZE", EVERY)
def squeeze(d: Draw) -> Call:
    x = d.any_data()
    axis = d.axis(x.ndim + 1)
    if d.flip():
        return Call([np.expand_dims(x, axis)], [x], {"squeeze_dims": [axis]})
    return Call([np.expand_dims(x, axis)], [x.squeeze()])


@states("EXPAND_DIMS", EVERY)
def expand_dims(d: Draw) -> Call:
    x = d.any_data(0)
    axis = d.axis(x.ndim + 1)
    return Call([x, axis], [np.expand_dims(x, axis)])


@states("CONCATENATION", f"{COMMON} BOOL FP16 BF16 UINT32")
def concatenation(d: Draw) -> Call:
    parts = [d.any_data()]
    axis, shape = d.axis(parts[0].ndim), list(parts[0].shape)
    for _ in range(d.below(6)):
        shape[axis] = d.between(1, 9)
        parts.append(d.data(shape))
    return Call(parts, [np.concatenate(parts, axis)], {"axis": axis})


@states("PACK", f"{COMMON} UINT32")
def pack(d: Draw) -> Call:
    parts = [d.any_data(0)]
    parts += [d.data(parts[0].shape) for _ in range(d.below(6))]
    axis = d.axis(parts[0].ndim + 1)
    return Call(parts, [np.stack(parts, axis)], {"axis": axis, "values_count": len(parts)})


@states("UNPACK", "FP32 FP16 BF16 UINT8 INT8 INT16 INT32 BOOL")
def unpack(d: Draw) -> Call:
    stacked = pack(d)
    axis, parts = stacked.attributes["axis"], stacked.operands
    return Call(stacked.results, parts, {"axis": axis, "num": len(parts)})


@states("SPLIT", COMMON)
def split(d: Draw) -> Call:
    shape, count = d.any_data().shape, d.between(1, 4)
    axis, parts = d.axis(len(shape)), [d.data(shape) for _ in range(count)]
    return Call([axis, np.concatenate(parts, axis)], parts, {"num_splits": count})


@states("SPLIT_V", COMMON)
def split_v(d: Draw) -> Call:
    joined = concatenation(d)
    axis, parts = joined.attributes["axis"], joined.operands
    sizes = [part.shape[axis] for part in parts]
    if d.flip():
        sizes[d.below(len(sizes))] = -1
    return Call([*joined.results, sizes, axis], parts, {"num_splits": len(parts)})


@states("PAD", f"{COMMON} BOOL FP16 BF16")
def pad(d: Draw) -> Call:
    x = d.any_data(1, 5)
    pads = (d.rng.integers(0, 4, (x.ndim, 2)) * d.rng.integers(0, 2, (x.ndim, 1))).tolist()
    return Call([x, pads], [padded(x, pads, d.zero)])


@states("PADV2", f"{COMMON} BOOL FP16 BF16")
def pad_v2(d: Draw) -> Call:
    (x, pads), value = pad(d).operands, d.data([])
    return Call([x, pads, value], [padded(x, pads, value)])


@states("MIRROR_PAD", PLAIN)
def mirror_pad(d: Draw) -> Call:
    x, mode = d.any_data(), "REFLECT" if d.flip() else "SYMMETRIC"
    pads = [[d.below(min(n, 4) + (mode == "SYMMETRIC")) for _ in range(2)] for n in x.shape]
    return Call([x, pads], [np.pad(x, pads, mode.lower())], {"mode": mode})


@states("SLICE", EVERY)
def plain_slice(d: Draw) -> Call:
    x = d.any_data(1, 5)
    begin = [d.below(n) * d.below(2) for n in x.shape]
    size = [-1 if d.flip() else d.between(1, n - b) for n, b in zip(x.shape, begin, strict=True)]
    part = tuple(slice(b, None if s < 0 else b + s) for b, s in zip(begin, size, strict=True))
    return Call([x, begin, size], [x[part]])


@states("STRIDED_SLICE", EVERY)
def strided_slice(d: Draw) -> Call:
    x = d.any_data()
    entries: list[Any] = []
    for n in x.shape:
        low, high = sorted(d.rng.choice(n + 2, 2, replace=False).tolist())
        ends = [None if d.flip() else e - n * (e < n and d.flip()) for e in (low % n, high)]
        step = int(d.rng.choice([1, 1, 2, 3, -1, -2]))
        entries.append(d.axis(n) if d.below(5) == 0 else slice(*ends[:: np.sign(step)], step))
    if x.ndim > 1 and d.below(3) == 0:
        first = d.below(x.ndim)
        entries[first : first + d.between(1, 2)] = [...]
    elif d.below(3) == 0:
        entries.insert(d.below(x.ndim), None)

    def mask(holds: Callable[[Any], bool]) -> int:
        return sum(holds(entry) << i for i, entry in enumerate(entries))

    masks = {
        "begin_mask": mask(lambda e: getattr(e, "start", 0) is None),
        "end_mask": mask(lambda e: getattr(e, "stop", 0) is None),
        "ellipsis_mask": mask(lambda e: e is ...),
        "new_axis_mask": mask(lambda e: e is None),
        "shrink_axis_mask": mask(lambda e: isinstance(e, int)),
    }
    begin = [e if isinstance(e, int) else getattr(e, "start", 0) or 0 for e in entries]
    end = [e + 1 if isinstance(e, int) else getattr(e, "stop", 0) or 0 for e in entries]
    steps = [getattr(e, "step", 1) for e in entries]
    return Call([x, begin, end, steps], [as_array(x[tuple(entries)], d.dtype)], masks)


@states("REVERSE_V2", f"{COMMON} BOOL FP16 BF16")
def reverse(d: Draw) -> Call:
    x = d.any_data()
    first = d.below(x.ndim)
    axes = list(range(first, d.between(first, x.ndim - 1) + 1))
    return Call([x, axes], [np.flip(x, axes)])


@states("REVERSE_SEQUENCE", "FP32 UINT8 INT16 INT32 INT64")
def reverse_sequence(d: Draw) -> Call:
    x = d.any_data(2)
    axes = d.rng.permutation(x.ndim)[:2].tolist()
    lengths, result = d.indices(x.shape[axes[1]] + 1, x.shape[axes[0]]), x.copy()
    for sequence, length in zip(np.moveaxis(result, axes, [0, 1]), lengths.values, strict=True):
        sequence[:length] = sequence[:length][::-1].copy()
    return Call([x, lengths], [result], {"batch_dim": axes[0], "seq_dim": axes[1]})


@states("DYNAMIC_UPDATE_SLICE", PLAIN)
def update_slice(d: Draw) -> Call:
    x = d.any_data()
    update, result = d.data([d.between(1, n) for n in x.shape]), x.copy()
    start = d.indices(np.add(x.shape, 2), x.ndim).values - 1
    corner = start.clip(0, np.subtract(x.shape, update.shape))
    result[tuple(map(slice, corner, corner + update.shape))] = update
    return Call([x, update, Indices(start)], [result])


@states("TRANSPOSE", PLAIN)
def transpose(d: Draw) -> Call:
    x = d.any_data(1, 6) if d.flip() else d.data(random_shape(d.rng, (2, 3), high=24))
    order = d.rng.permutation(x.ndim).tolist()
    return Call([x, order], [x.transpose(order)])


@states("SPACE_TO_DEPTH", "FP32 UINT8 INT8 INT32 INT64")
def space_to_depth(d: Draw) -> Call:
    (n, h, w, c), block = random_shape(d.rng, 4, high=4), d.between(1, 3)
    x = d.data([n, h * block, w * block, c])
    cells = [x[:, i::block, j::block] for i in range(block) for j in range(block)]
    return Call([x], [np.concatenate(cells, 3)], {"block_size": block})


@states("DEPTH_TO_SPACE", "FP32 UINT8 INT8 INT32 INT64")
def depth_to_space(d: Draw) -> Call:
    inverse = space_to_depth(d)
    return Call(inverse.results, inverse.operands, inverse.attributes)


@states("SPACE_TO_BATCH_ND", PLAIN)
def space_to_batch(d: Draw) -> Call:
    x = d.any_data(3, 4)
    block = [d.between(1, 3) for _ in x.shape[1:-1]]
    pads = [[d.below(4), 0] for _ in block]
    for pair, size, step in zip(pads, x.shape[1:], block, strict=False):
        pair[1] = -(size + pair[0]) % step + step * d.below(2)
    whole = padded(x, [[0, 0], *pads, [0, 0]], d.zero)
    phases = [whole[:, *map(slice, at, [None] * len(at), block)] for at in np.ndindex(*block)]
    return Call([x, block, pads], [np.concatenate(phases)])


@states("BATCH_TO_SPACE_ND", PLAIN)
def batch_to_space(d: Draw) -> Call:
    inverse = space_to_batch(d)
    return Call(inverse.results + inverse.operands[1:], inverse.operands[:1])


@states("TILE", EVERY)
def tile(d: Draw) -> Call:
    x = d.any_data()
    times = [d.between(1, 3) for _ in x.shape]
    return Call([x, times], [np.tile(x, times)])


@states("BROADCAST_TO", PLAIN)
def broadcast_to(d: Draw) -> Call:
    shape = list(d.any_data(1, 5).shape)
    x = d.data([n if d.flip() else 1 for n in shape[d.below(len(shape)) :]])
    return Call([x, shape], [np.broadcast_to(x, shape)])


@states("GATHER", f"{COMMON} BOOL FP16 BF16")
def gather(d: Draw) -> Call:
    x = d.any_data()
    axis = d.below(x.ndim)
    batch = x.shape[: d.between(0, axis)]
    ids = d.indices(x.shape[axis], [*batch, *random_shape(d.rng, (0, 2))])
    parts = [x[at].take(ids.values[at].ravel(), axis - len(batch)) for at in np.ndindex(batch)]
    shape = x.shape[:axis] + ids.values.shape[len(batch) :] + x.shape[axis + 1 :]
    attributes = {"axis": axis - x.ndim * d.below(2), "batch_dims": len(batch)}
    return Call([x, ids], [np.stack(parts).reshape(shape)], attributes)


@states("GATHER_ND", f"{COMMON} BOOL FP16 BF16 BYTES")
def gather_nd(d: Draw) -> Call:
    x = d.any_data()
    depth = d.between(1, x.ndim)
    ids = d.indices(x.shape[:depth], [*random_shape(d.rng, (1, 2)), depth])
    return Call([x, ids], [x[tuple(np.moveaxis(ids.values, -1, 0))]])


@states("EMBEDDING_LOOKUP", PLAIN)
def embedding_lookup(d: Draw) -> Call:
    table = d.any_data(2)
    ids = d.indices(len(table), d.between(1, 9))
    return Call([ids, table], [table[ids.values]])


@states("FILL", PLAIN)
def fill(d: Draw) -> Call:
    shape, value = list(d.any_data().shape), d.data([])
    d.quant = None  # LiteRT insists on zero point 0.
    return Call([shape, value], [np.full(shape, value)])


@states("ZEROS_LIKE", "FP32 INT32 INT64")
def zeros_like(d: Draw) -> Call:
    x, d.quant = d.any_data(0), None
    return Call([x], [np.full_like(x, d.zero)])


@states("ONE_HOT", "FP32 UINT8 INT8 INT32 INT64 BOOL")
def one_hot(d: Draw) -> Call:
    depth, on, off = d.between(1, 20), d.data([]), d.data([])
    ids = d.indices(depth + 2, random_shape(d.rng, (1, 3))).values - 1
    axis = d.between(-1, ids.ndim)
    result = np.moveaxis(np.where(ids[..., None] == np.arange(depth), on, off), -1, axis)
    return Call([Indices(ids), depth, on, off], [result], {"axis": axis})


@states("MATRIX_SET_DIAG", COMMON)
def matrix_set_diag(d: Draw) -> Call:
    x = d.any_data(2)
    steps, result = np.arange(min(x.shape[-2:])), x.copy()
    result[..., steps, steps] = diagonals = d.data([*x.shape[:-2], len(steps)])
    return Call([x, diagonals], [result])


@states("MATRIX_DIAG", COMMON)
def matrix_diag(d: Draw) -> Call:
    x, d.quant = d.data(random_shape(d.rng, (1, 3))), None
    steps, result = np.arange(x.shape[-1]), np.full([*x.shape, x.shape[-1]], d.zero, x.dtype)
    result[..., steps, steps] = x
    return Call([x], [result])


@states("SPARSE_TO_DENSE", "FP32 UINT8 INT8 INT32 INT64")
def sparse_to_dense(d: Draw) -> Call:
    shape, rest = random_shape(d.rng), d.data([])
    places = np.unique(d.indices(math.prod(shape), 5).values)
    values, result = d.data(places.shape if d.flip() else []), np.full(shape, rest)
    result.reshape(-1)[places] = values
    ids = np.stack(np.unravel_index(places, shape), 1).astype(np.int32)
    ids = ids[:, 0] if len(shape) == 1 and d.flip() else ids
    return Call([Indices(ids), shape, values, rest], [result])


def model_of(op: str, call: Call, draw: Draw, late: bool) -> Model:
    """With `late`, the request sends the parameters too, so shapes are found in each run."""
    m = Model()

    def operand(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return m.input(value, draw.quant)
        if isinstance(value, Indices):
            return m.input(value.values)
        return m.input(value) if late else value

    outputs = [Tensor(draw.dtype, draw.quant) for _ in call.results]
    m.output(*m.node(op, *map(operand, call.operands), outputs=outputs, **call.attributes))
    return m


def coverage(test: Callable[..., None]) -> Any:
    for op, (_, types) in STATEMENTS.items():
        test = covers(op, types)(test)
        test = covers(op, [t for t in ALL_TYPES if t not in types], oracle="NumPy")(test)
    return test


@coverage
def test_every_operator_on_every_type(rng: Rng) -> None:
    cases = []
    for op, (statement, litert_types) in STATEMENTS.items():
        for dtype in ALL_TYPES:
            draw = Draw(rng, dtype, random_quant(rng, dtype))
            call = statement(draw)
            model = model_of(op, call, draw, late=draw.below(3) == 0)
            # LiteRT's Python binding garbles a string of rank 0.
            tensors = [*call.results, *(x for x in call.operands if isinstance(x, np.ndarray))]
            is_garbled = dtype == "BYTES" and any(x.ndim == 0 for x in tensors)
            expected = None if dtype in litert_types and not is_garbled else call.results
            cases.append(Case(model, expected=expected, steps=0, rtol=0, atol=0))
    check(cases)


@covers("CONCATENATION", "UINT8")
def test_concatenation_rescales(rng: Rng) -> None:
    m = Model()
    shapes = [[2, 3, n] for n in (1, 40, 7)]
    parts = [m.input(random_tensor(rng, s, "UINT8"), random_quant(rng, "UINT8")) for s in shapes]
    m.output(m.op("CONCATENATION", *parts, axis=-1, quant=random_quant(rng, "UINT8")))
    check(Case(m, steps=0))


@covers("IDENTITY CHANNEL_SHUFFLE", ALL_TYPES, oracle="NumPy")
def test_operators_and_modes_that_tflite_lacks(rng: Rng) -> None:
    cases = []

    def add(op: str, x: Any, operands: Any, expected: Any, **attributes: Any) -> None:
        m = Model(".json")
        m.output(m.op(op, m.input(x), *operands, **attributes))
        cases.append(Case(m, expected=[expected], rtol=0, atol=0))

    for dtype in ALL_TYPES:
        shape, groups = random_shape(rng), int(rng.integers(1, 5))
        axis = int(rng.integers(len(shape)))
        size = shape[axis] = shape[axis] * groups
        x = random_tensor(rng, shape, dtype)
        sources = [k % groups * (size // groups) + k // groups for k in range(size)]
        add("CHANNEL_SHUFFLE", x, [], x.take(sources, axis), num_groups=groups, axis=axis)
        add("IDENTITY", x, [], x)
    x, pads = random_tensor(rng, [2, 3, 2, 8]), [[0, 0], [4, 1], [0, 5], [1, 0]]
    for mode in "edge", "wrap", "reflect", "symmetric":
        add("MIRROR_PAD", x, [pads], np.pad(x, pads, mode), mode=mode)
    cropped = np.pad(x[:, 1:, :, :6], [[0, 0], [0, 2], [0, 0], [1, 0]])
    add("PAD", x, [[[0, 0], [-1, 2], [0, 0], [1, -2]]], cropped)
    shuffled = x.reshape(2, 3, 2, 2, 2, 2).transpose(0, 1, 4, 2, 5, 3).reshape(2, 6, 4, 2)
    add("DEPTH_TO_SPACE", x, [], shuffled, block_size=2, mode="CRD")
    add("TRANSPOSE", x, [], x.T)
    add("GATHER", x, [[-1, 0]], x[:, [2, 0]], axis=1, negative_indices=True)
    add("GATHER_ND", x, [[[2], [0]]], x[[0, 1], [2, 0]], batch_dims=1)
    add("BROADCAST_TO", x, [[2, 1, 1, 1, 8]], np.stack([x, x]), both_ways=True)
    add("RESHAPE", x, [[0, -1]], x.reshape(2, 48), zero_copies_dimension=True)
    check(cases)


def test_large_tensors_move_in_bands_and_on_several_threads(rng: Rng) -> None:
    def convolved(m: Model, x: Tensor, channels: int) -> Tensor:
        weights, bias = random_tensor(rng, [16, 3, 3, channels]) / 8, random_tensor(rng, [16])
        return m.op("CONV_2D", x, weights, bias, padding="VALID", stride_h=1, stride_w=1)

    pads = [[0, 0], [2, 1], [1, 3], [0, 0]]
    moves: list[Callable[[Model, Tensor], Tensor]] = [
        lambda m, x: m.op("PAD", x, [*pads[:3], [0, 16]]),
        lambda m, x: m.op("PADV2", x, [*pads[:3], [16, 0]], m.input(0.5)),
        lambda m, x: m.op("MIRROR_PAD", x, [*pads[:3], [8, 8]], mode="REFLECT"),
        lambda m, x: m.op("MIRROR_PAD", x, [[0, 0], [0, 0], [1, 1], [8, 8]], mode="SYMMETRIC"),
        lambda m, x: m.op("CONCATENATION", x, m.input(random_tensor(rng, [2, 98, 98, 16])), axis=3),
        lambda m, x: m.op("TRANSPOSE", m.op("TILE", x, [1, 1, 1, 2]), [0, 2, 1, 3]),
        lambda m, x: m.op("TRANSPOSE", m.op("SLICE", x, [0] * 4, [2, 32, 98, 16]), [3, 0, 2, 1]),
    ]
    cases = []
    for move in moves:
        m = Model()
        moved = move(m, convolved(m, m.input(random_tensor(rng, [2, 100, 100, 3])), 3))
        m.output(moved if move is moves[-1] else convolved(m, moved, 32))
        cases.append(Case(m, atol=1e-5, kernels="optimised"))
    check(cases)


def test_edge_cases() -> None:
    x, empty = np.arange(24, dtype="f4").reshape(2, 3, 4), np.zeros((2, 0, 4), "f4")
    far = np.iinfo(np.int64)
    calls = [
        ("STRIDED_SLICE", [x, [0, 1, -3], [1, 5, 2], [1, 1, 1]], x[:1, 1:, 1:3], {"offset": True}),
        ("STRIDED_SLICE", [x, [1], [2], [1]], x[1], {"shrink_axis_mask": 1}),
        ("STRIDED_SLICE", [x, [1], [0], [1]], x[:0], {}),
        ("STRIDED_SLICE", [x, *np.array([[far.max], [far.min], [far.min]])], x[1:], {}),
        ("SLICE", [x, [0, 3, 0], [-1, -1, -1]], empty, {}),
        ("CONCATENATION", [empty, x, empty], x, {"axis": 1}),
        ("PAD", [empty, [[0, 0], [1, 2], [0, 0]]], 0 * x, {}),
        ("TILE", [x, [1, 0, 1]], empty, {}),
        ("TRANSPOSE", [empty, [-1, 1, 0]], empty.T, {}),
        ("REVERSE_V2", [x, [0, -1]], x[::-1, :, ::-1], {}),
        ("GATHER", [x, np.zeros(0, "i4")], empty, {"axis": 1}),
        ("GATHER", [x, np.array([2, 0], "i8")], x[:, [2, 0]], {"axis": 1}),
        ("GATHER", [x, np.array([1], "i2")], x[1:], {}),
        ("GATHER_ND", [x, np.zeros((2, 0), "i4")], np.stack([x, x]), {}),
        ("SPACE_TO_BATCH_ND", [empty, [2], [[1, 1]]], np.zeros((4, 1, 4), "f4"), {}),
        ("DYNAMIC_UPDATE_SLICE", [x, empty, [0, 1, 0]], x, {}),
        ("DYNAMIC_UPDATE_SLICE", [x, -x, [1, 1, 1]], -x, {}),
    ]
    cases = []
    for op, operands, expected, attributes in calls:
        m = Model()
        sent = [m.input(value) if isinstance(value, np.ndarray) else value for value in operands]
        m.output(m.op(op, *sent, **attributes))
        cases.append(Case(m, expected=[expected]))
    check(cases)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("RESHAPE", [[5, -1]], {}, "24 elements of shape [2,3,4] do not make shape [5,-1]"),
        ("SQUEEZE", [], {"squeeze_dims": [1]}, "axis 1 of shape [2,3,4] is not of size 1"),
        ("CONCATENATION", [np.zeros((2, 2, 2), "f4")], {"axis": 1}, "expected [2,2,4]"),
        ("PAD", [[[0, 0], [-4, 0], [0, 0]]], {}, "does not fit axis 1"),
        ("SLICE", [[0, 2, 0], [1, 2, 1]], {}, "a slice of 2 from 2 does not fit axis 1"),
        ("STRIDED_SLICE", [[0], [1], [0]], {}, "the stride for axis 0 is 0"),
        ("STRIDED_SLICE", [[2], [3], [1]], {"shrink_axis_mask": 1}, "index 2 is outside axis 0"),
        ("TRANSPOSE", [[0, 1, -2]], {}, "axis 1 is listed twice"),
        ("TILE", [[1 << 30] * 3], {}, "more than 2147483647 elements"),
        ("BROADCAST_TO", [[2, 1, 4]], {}, "shape [2,3,4] does not broadcast to [2,1,4]"),
        ("SPACE_TO_BATCH_ND", [[2], [[0, 0]]], {}, "axis 1 has size 3; expected a multiple of 2"),
        ("BATCH_TO_SPACE_ND", [[2], [[7, 0]]], {}, "negative dimension"),
        ("GATHER_ND", [[[0, 0, 0, 0]]], {}, "has indices for 4 axes"),
        ("DYNAMIC_UPDATE_SLICE", [np.zeros((3, 1, 1), "f4"), [0, 0, 0]], {}, "does not fit into"),
    ],
)
def test_refusals(op: str, operands: Any, attributes: dict[str, Any], message: str) -> None:
    m = Model()
    m.output(m.op(op, m.input(shape=[2, 3, 4]), *operands, **attributes))
    assert message in refusal(m)
