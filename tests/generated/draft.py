"""A graph as it is being drawn, with the requests that it will be sent.

Operators go by ONNX's names, and those that only TFLite has by its own, in capitals. The sizes of
the free axes are drawn first, so a shape is known for every request without any algebra.
"""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from tests.support import Array, Quant

SIZES = (0, 1, 2, 3, 7)
REQUESTS = 7
OPSETS = (9, 10, 11, 12, 13, 13, 14, 17, 17, 18, 18, 19, 20, 21, 22, 23)
F32, I32, I64, I8, U8, BOOL = map(np.dtype, ("f4", "i4", "i8", "i1", "u1", "?"))

# These round nothing: from the same inputs, every correct runtime gives the same bits.
EXACT_OPERATORS = frozenset(
    """Abs Cast Ceil Clip Compress Concat ConstantOfShape DepthToSpace Expand EyeLike Flatten Floor
    Gather GatherElements GatherND GlobalMaxPool Hardmax Identity Max MaxPool Min Neg OneHot Pad
    Range ReduceMax ReduceMin Relu Reshape ReverseSequence Round ScatterElements ScatterND Sign
    Slice SpaceToDepth Split Squeeze Tile TopK Transpose Trilu Unsqueeze Where""".split()  # noqa: SIM905
)

Dim = int | tuple[int, ...]  # Fixed, or its size in each request.
Shape = Sequence[Dim]
Draw = Callable[[tuple[int, ...]], Array]
T = TypeVar("T")


def size_in(dim: Dim, request: int) -> int:
    return dim if isinstance(dim, int) else dim[request]


def each(function: Callable[..., int], *dims: Dim) -> Dim:
    """The size that `function` makes of these sizes."""
    if all(isinstance(dim, int) for dim in dims):
        return function(*dims)
    sizes = tuple(function(*(size_in(dim, r) for dim in dims)) for r in range(REQUESTS))
    return sizes if len(set(sizes)) > 1 else sizes[0]


def product(dims: Iterable[Dim]) -> Dim:
    return each(lambda *sizes: math.prod(sizes), *dims)


def largest(dim: Dim) -> int:
    return dim if isinstance(dim, int) else max(dim)


def fixed(shape: Shape) -> list[int] | None:
    sizes = [dim for dim in shape if isinstance(dim, int)]
    return sizes if len(sizes) == len(shape) else None


def broadcast(*shapes: Shape) -> list[Dim]:
    rank = max(map(len, shapes))
    columns = zip(*([*[1] * (rank - len(shape)), *shape] for shape in shapes), strict=True)
    return [each(lambda *sizes: next((n for n in sizes if n != 1), 1), *dims) for dims in columns]


def replaced(shape: Shape, axis: int, *dims: Dim) -> list[Dim]:
    return [*shape[:axis], *dims, *shape[axis + 1 :]]


@dataclass(eq=False)
class Value:
    name: str
    dtype: np.dtype[Any]
    shape: list[Dim]
    is_exact: bool = True  # Only such a value may meet a discontinuity.
    data: Array | None = None  # Of a constant.
    quant: Quant | None = None  # In TFLite.

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_real(self) -> bool:
        return self.dtype == F32


@dataclass
class Node:
    op: str
    inputs: list[Value | None]
    outputs: list[Value]
    attributes: dict[str, Any]
    rounds: bool


@dataclass
class Hazard:
    """The oracle's answer does not count if `test` holds of its own values of these tensors."""

    reason: str
    values: Sequence[Value]
    test: Callable[..., Any]
    voids_shapes: bool  # Otherwise only its values are in doubt.


@dataclass
class Draft:
    seed: int
    index: int
    is_tflite: bool
    least_opset: int = 0
    nodes: list[Node] = field(default_factory=list)
    inputs: dict[Value, Draw] = field(default_factory=dict)
    outputs: list[Value] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    hazards: list[Hazard] = field(default_factory=list)
    left_out: dict[int, str] = field(default_factory=dict)  # Why the oracle is spared a request.
    unreadable: set[Value] = field(default_factory=set)  # Their shapes or bits are not certain.
    requests: int = REQUESTS  # How many of them are sent.
    may_lose_reshapes: bool = False  # To a fusion, and with them their refusals of a size of 0.
    is_half: bool = False  # The file has FP16 wherever the draft has FP32.

    def __post_init__(self) -> None:
        self.random = random.Random(f"{self.seed} {self.index} {self.is_tflite}")
        self.rng = np.random.default_rng([self.seed, self.index, self.is_tflite])
        self.opset = self.pick(*(opset for opset in OPSETS if opset >= self.least_opset))
        if self.is_tflite:
            self.opset = 18
        self.free_dims: list[Dim] = []
        rows: Dim = (*self.random.sample(SIZES[1:], 4), 0, self.pick(1, 2), self.pick(*SIZES[1:]))
        self.batch: Dim = self.pick(rows, rows, rows, rows, 1, self.pick(2, 3))

    # Chance

    def pick(self, *choices: T) -> T:
        return self.random.choice(choices)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def between(self, least: int, most: int) -> int:
        return self.random.randint(least, most)

    def shuffled(self, items: Iterable[T]) -> list[T]:
        listed = list(items)
        return self.random.sample(listed, len(listed))

    def size(self) -> int:
        return self.pick(1, 2, 2, 3, 3, 4, 4, 5, 7, 8)

    def dim(self, free: float = 0.2, least: int = 0) -> Dim:
        """A free one is the same in the first three requests, so that they can share a batch."""
        if not self.chance(free):
            return max(self.size(), least)
        if self.chance(0.1) and self.batch != 1:
            dim = self.batch
        elif self.free_dims and self.chance(0.4):
            dim = self.pick(*self.free_dims)
        else:
            usual, *others = self.shuffled(SIZES[1:])
            dim = (usual, usual, usual, *others[:2], 0, others[2])
            self.free_dims.append(dim)
        return each(lambda size: max(size, least), dim)

    def shape(self, rank: int | None = None) -> list[Dim]:
        rank = self.pick(1, 2, 2, 2, 3, 3, 3, 4, 4, 5) if rank is None else rank
        return [self.batch, *(self.dim() for _ in range(rank - 1))][:rank]

    def narrowed(self, shape: Shape) -> list[Dim]:
        """A shape that broadcasts to this one."""
        kept = shape[self.pick(0, 0, self.between(0, len(shape))) :]
        return [1 if self.chance(0.35) else dim for dim in kept]

    def axis(self, x: Value) -> int:
        return self.between(0, x.rank - 1)

    def spelt(self, axis: int, rank: int) -> int:
        return axis - rank if self.opset >= 11 and self.chance(0.5) else axis

    def numbers(self, shape: Sequence[int], dtype: np.dtype[Any] = F32) -> Array:
        if dtype == BOOL:
            return np.asarray(self.rng.random(shape) < 0.6)
        if dtype == F32:
            return np.asarray(self.rng.uniform(-2, 2, shape), F32)
        least, most = {I8: (-128, 127), U8: (0, 255)}.get(dtype, (-9, 9))
        return np.asarray(self.rng.integers(least, most + 1, shape), dtype)

    # Values

    def _value(self, prefix: str, dtype: np.dtype[Any], shape: Shape, **rest: Any) -> Value:
        self.values.append(Value(f"{prefix}{len(self.values)}", dtype, list(shape), **rest))
        return self.values[-1]

    def input(
        self,
        shape: Shape,
        dtype: np.dtype[Any] = F32,
        draw: Draw | None = None,
        quant: Quant | None = None,
    ) -> Value:
        """Where the batch is fixed at 1, every input has it."""
        if self.batch == 1 and list(shape[:1]) != [1]:
            return self.squeeze(self.input([1, *shape], dtype, draw, quant), 0)
        value = self._value("x", dtype, shape, quant=quant)
        self.inputs[value] = draw or (lambda sizes: self.numbers(sizes, dtype))
        return value

    def constant(self, data: Any, quant: Quant | None = None) -> Value:
        """Python's floats become FP32, and its integers the format's usual index type."""
        array = np.asarray(data)
        if array.dtype == np.float64:
            array = array.astype(F32)
        elif self.is_tflite and array.dtype == I64 and not isinstance(data, np.ndarray):
            array = array.astype(I32)
        return self._value("c", array.dtype, array.shape, data=array, quant=quant)

    def operand(self, shape: Shape, dtype: np.dtype[Any] = F32, draw: Draw | None = None) -> Value:
        """A constant or another input."""
        sizes = fixed(shape)
        if sizes is None or self.chance(0.2):
            return self.input(shape, dtype, draw)
        return self.constant(draw(tuple(sizes)) if draw else self.numbers(sizes, dtype))

    def readable(self) -> list[Value]:
        return [x for x in self.values if x.data is None and x not in self.unreadable]

    def weights(self, *shape: int, depth: int = 1) -> Value:
        return self.constant(self.numbers(shape) / np.float32(math.sqrt(max(depth, 1))))

    # Nodes

    def ops(
        self,
        op: str,
        inputs: Sequence[Any],
        results: Sequence[tuple[np.dtype[Any], Shape]],
        **attributes: Any,
    ) -> list[Value]:
        operands = [x if x is None or isinstance(x, Value) else self.constant(x) for x in inputs]
        while operands[-1] is None and not self.is_tflite:
            operands.pop()
        rounds = op not in EXACT_OPERATORS
        is_exact = not rounds and all(x.is_exact for x in operands if x)
        outputs = [
            self._value("t", dtype, shape, is_exact=is_exact or dtype != F32)
            for dtype, shape in results
        ]
        for output in outputs:
            output.quant = next((x.quant for x in operands if x and x.dtype == output.dtype), None)
        self.nodes.append(Node(op, operands, outputs, attributes, rounds))
        return outputs

    def op(
        self,
        op: str,
        x: Value,
        *others: Any,
        shape: Shape | None = None,
        dtype: np.dtype[Any] | None = None,
        **attributes: Any,
    ) -> Value:
        """The result is like `x` unless said otherwise."""
        result = (x.dtype if dtype is None else dtype, x.shape if shape is None else shape)
        return self.ops(op, [x, *others], [result], **attributes)[0]

    def binary(self, op: str, a: Any, b: Any, **options: Any) -> Value:
        """Operands that commute come in either order."""
        a, b = (x if isinstance(x, Value) else self.constant(x) for x in (a, b))
        if op in ("Add", "Mul", "Max", "Min") and self.chance(0.5):
            a, b = b, a
        if self.is_tflite and op in ("Add", "Sub", "Mul") and a.is_real and self.chance(0.03):
            options["fused_activation_function"] = "RELU6"
        return self.op(op, a, b, shape=broadcast(a.shape, b.shape), **options)

    def where(self, condition: Value, a: Value, b: Value) -> Value:
        shape = broadcast(condition.shape, a.shape, b.shape)
        return self.op("Where", condition, a, b, shape=shape, dtype=a.dtype)

    def cast(self, x: Value, dtype: np.dtype[Any]) -> Value:
        return self.op("Cast", x, dtype=dtype, to=dtype)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        return self.op("Transpose", x, shape=[x.shape[axis] for axis in order], perm=list(order))

    def with_list(
        self, op: str, x: Value, since: int, name: str, items: list[int], **options: Any
    ) -> Value:
        """For a list that was an attribute before opset `since`, and is then an input."""
        if self.opset >= since:
            return self.op(op, x, items, **options)
        options[name] = items
        return self.op(op, x, **options)

    def squeeze(self, x: Value, axis: int) -> Value:
        axes = [self.spelt(axis, x.rank)]
        return self.with_list("Squeeze", x, 13, "axes", axes, shape=replaced(x.shape, axis))

    def unsqueeze(self, x: Value, axis: int) -> Value:
        shape = [*x.shape[:axis], 1, *x.shape[axis:]]
        return self.with_list(
            "Unsqueeze", x, 13, "axes", [self.spelt(axis, len(shape))], shape=shape
        )

    def reduce(self, op: str, x: Value, axes: Sequence[int], keep: bool = True) -> Value:
        if op in ("ReduceMean", "ReduceMax", "ReduceMin", "ReduceLogSumExp"):
            self.avoid(
                "a mean or an extreme of nothing, which is undefined or infinite",
                [x],
                lambda a: any(a.shape[axis] == 0 for axis in axes),
            )
        shape = [1 if i in axes else d for i, d in enumerate(x.shape) if keep or i not in axes]
        since, spelt = 13 if op == "ReduceSum" else 18, [self.spelt(a, x.rank) for a in axes]
        return self.with_list(op, x, since, "axes", spelt, shape=shape, keepdims=int(keep))

    def matmul(self, a: Value, b: Value, **attributes: Any) -> Value:
        shape = [*broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *b.shape[1:][-1:]]
        return self.op("MatMul", a, b, shape=shape, **attributes)

    def avoid(
        self,
        reason: str,
        values: Sequence[Value],
        test: Callable[..., Any],
        voids_shapes: bool = True,
    ) -> None:
        self.hazards.append(Hazard(reason, values, test, voids_shapes))

    def leave_out(self, reason: str, dims: Shape) -> None:
        """Spares the oracle the requests in which any of these is 0, where it might crash."""
        for request in range(REQUESTS):
            if any(size_in(dim, request) == 0 for dim in dims):
                self.left_out[request] = reason

    def finish(self, result: Value) -> None:
        """Gives some inner tensors another reader, and drops what no output needs."""
        self.outputs.append(result)
        inner = [x for x in self.readable() if x not in self.inputs]
        for _ in range(self.pick(0, 0, 0, 0, 1, 1, 2)):
            x = self.pick(*inner)
            self.outputs.append(self.op("Neg", x) if x.is_real and self.chance(0.5) else x)
        self.outputs = list(dict.fromkeys(self.outputs))
        if self.batch == 1 and self.chance(0.9):
            self.outputs = [y if y.shape[:1] == [1] else self.unsqueeze(y, 0) for y in self.outputs]
        needed: set[Value | None] = set(self.outputs)
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                needed.update(node.inputs, node.outputs)
        self.nodes = [node for node in self.nodes if node.outputs[0] in needed]
        self.values = [value for value in self.values if value in needed]
        self.hazards = [h for h in self.hazards if needed.issuperset(h.values)]
        first = next(iter(self.inputs))
        self.inputs = {x: draw for x, draw in self.inputs.items() if x in needed or x is first}

    def __str__(self) -> str:
        def typed(x: Value) -> str:
            dims = (str(d) if isinstance(d, int) else "/".join(map(str, d)) for d in x.shape)
            scale = f"*{x.quant.scales[0]:.4g}@{x.quant.zero_points[0]}" if x.quant else ""
            return f"{x.dtype}[{', '.join(dims)}]{scale}"

        def operand(x: Value | None) -> str:
            if x is None or x.data is None:
                return x.name if x else "-"
            return " ".join(str(x.data).split()) if 0 < x.data.size <= 8 else typed(x)

        lines = ["TFLite" if self.is_tflite else f"opset {self.opset}{', FP16' * self.is_half}"]
        lines += [f"input {x.name}: {typed(x)}" for x in self.inputs]
        for node in self.nodes:
            words = [*map(operand, node.inputs), *(f"{k}={v}" for k, v in node.attributes.items())]
            names = ", ".join(y.name for y in node.outputs)
            lines.append(f"{names} = {node.op}({', '.join(words)}): {typed(node.outputs[0])}")
        return "\n".join([*lines, f"output {', '.join(y.name for y in self.outputs)}"])
