"""Operators that exporters spell out as arithmetic, in both formats, and near misses of them."""

import math
from typing import Any

import numpy as np

from tests.generated import steps
from tests.generated.draft import BOOL, F32, Dim, Draft, Value, broadcast, fixed

LOWEST = float(np.finfo(F32).min)
ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}


def number(g: Draft, value: float, may_miss: bool = True) -> Value:
    """A formula's constant, which is at times another number or of a higher rank."""
    if may_miss and g.chance(0.04):
        value *= g.pick(1.004, 1.1, 2)
    rank = g.pick(1, 1, 1, 2, 3, 4) if g.chance(0.15) else 0
    return g.constant(np.full([1] * rank, value, F32))


def source(g: Draft) -> Value:
    x = g.input(g.shape(0 if g.chance(0.05) else None))
    return steps.walk(g, x, [steps.matrix_product, steps.arithmetic], 1) if g.chance(0.2) else x


def same(g: Draft, x: Value) -> Value:
    """Where a formula reads `x` again, at times it reads something else."""
    return g.op("Neg", x) if g.chance(0.04) else x


def power(g: Draft, x: Value, exponent: int) -> Value:
    if g.chance(0.5):
        return g.binary("Pow", x, number(g, exponent + g.chance(0.03) * 2, may_miss=False))
    square = g.op("SQUARE", x) if g.is_tflite and g.chance(0.3) else g.binary("Mul", x, x)
    return square if exponent == 2 else g.binary("Mul", square, same(g, x))


def gelu(g: Draft, given: Value | None = None) -> Value:
    x = given or source(g)
    if g.is_tflite or g.chance(0.5):
        cubic = g.binary("Mul", power(g, same(g, x), 3), number(g, 0.044715))
        inner = g.binary("Mul", g.binary("Add", x, cubic), number(g, math.sqrt(2 / math.pi)))
        gate = g.op("Tanh", inner)
    elif g.chance(0.5):
        gate = g.op("Erf", g.binary("Div", x, number(g, math.sqrt(2))))
    else:
        gate = g.op("Erf", g.binary("Mul", x, number(g, math.sqrt(0.5))))
    a, b, c = g.shuffled([g.binary("Add", gate, number(g, 1)), same(g, x), number(g, 0.5)])
    return g.binary("Mul", g.binary("Mul", a, b), c)


def gated(g: Draft, given: Value | None = None) -> Value:
    """SiLU and hard swish."""
    x, kind = given or source(g), g.between(0, 4)
    if kind <= 1:
        gate = g.op("Sigmoid", g.binary("Mul", x, number(g, 1.702)) if g.chance(0.2) else x)
    elif kind <= 3 and not g.is_tflite:
        options = g.pick({"alpha": 1 / 6}, {"alpha": 1 / 6, "beta": g.pick(0.5, 0.5, 0.4)}, {})
        gate = g.op("HardSigmoid", x, **dict[str, Any](options))
    else:
        shifted = g.binary("Add", x, number(g, 3))
        clamped = g.op("RELU6", shifted) if g.is_tflite else steps.clip(g, shifted, 0.0, 6.0)
        gate = g.binary(*g.pick(("Div", clamped, number(g, 6)), ("Mul", clamped, number(g, 1 / 6))))
    return g.binary("Mul", gate, same(g, x))


def norm(g: Draft) -> Value:
    """Layer norm and RMS norm, then gains and biases."""
    x = g.input([*g.shape(g.between(0, 3)), g.dim(0.15, least=g.pick(0, 3, 3))])
    usual = [x.rank - 1] if g.chance(0.8) else sorted({g.axis(x), g.axis(x)})

    def mean(of: Value) -> Value:
        axes = [axis + of.rank - x.rank for axis in (usual if g.chance(0.93) else [g.axis(x)])]
        return g.reduce("ReduceMean", of, axes, keep=not (axes == [0] and g.chance(0.5)))

    centre = mean(same(g, x)) if g.chance(0.6) else None
    y = g.binary("Sub", *[x, centre][:: g.pick(*[1] * 15, -1)]) if centre else x
    if centre and g.is_tflite and g.chance(0.5):
        squares = g.binary("SQUARED_DIFFERENCE", x, centre)
    else:
        squares = power(g, g.binary("Sub", x, centre) if centre and g.chance(0.15) else y, 2)
    variance = g.binary("Add", mean(squares), number(g, g.pick(1e-5, 1e-6, 1e-3, 0.5)))
    kind = g.between(0, 3)
    if kind <= 1:
        y = g.binary("Div", y, g.op("Sqrt", variance))
    else:
        if kind == 2:
            inverse = g.binary("Div", number(g, 1), g.op("Sqrt", variance))
        else:
            inverse = (
                g.op("RSQRT", variance)
                if g.is_tflite
                else g.op("Reciprocal", g.op("Sqrt", variance))
            )
        if centre and g.chance(0.3):  # As Keras writes it.
            gain = g.binary("Mul", inverse, g.operand(x.shape[-1:]))
            shift = g.binary("Sub", g.operand(x.shape[-1:]), g.binary("Mul", centre, gain))
            return g.binary("Add", g.binary("Mul", x, gain), shift)
        y = g.binary("Mul", y, inverse)
    if g.opset >= 17 and not g.is_tflite and g.chance(0.1):
        y = g.op("LayerNormalization", x, g.operand(x.shape[usual[0] :]), axis=usual[0])
    for op in g.pick(
        ["Mul", "Add"], ["Mul", "Add"], ["Mul"], ["Add"], ["Mul", "Mul", "Add", "Add"], []
    ):
        shape = y.shape[-1:] if g.chance(0.8) else g.narrowed(y.shape)
        if shape and (shape[-1] == 1 or not fixed(shape[-1:])) and g.chance(0.5):
            shape = [3]  # Broadcasts against a last axis of 1, which a free one may be.
        y = g.binary(op, y, g.operand(shape))
    return y


def masked(g: Draft, scores: Value, whole: list[Dim]) -> Value:
    """`whole` is the largest shape that the mask may have, which the scores may not."""
    shape = g.narrowed(whole) if g.chance(0.95) or g.is_tflite else [2, *whole]
    low = g.pick(-30.0, -1e9, -1e30, LOWEST, -math.inf, *[-1e4] * (not g.is_tflite))
    if g.is_half:
        low = g.pick(-30.0, -1e4)
    kind = g.between(0, 6)
    if kind <= 1:
        branches = [scores, number(g, low, may_miss=False)]
        return g.where(g.operand(shape, BOOL), *branches[:: 1 if kind else -1])
    if kind == 2:
        return g.binary(g.pick("Add", "Add", "Sub", "Mul"), scores, g.operand(shape))
    if kind == 3:
        mask = g.where(g.operand(shape, BOOL), g.constant(0.0), g.constant(low))
    else:
        mask = g.operand(shape, F32, lambda s: np.where(g.numbers(s, BOOL), 0, low).astype(F32))
    y = g.binary("Add", scores, mask)
    g.nodes[-1].rounds = low > -1e9  # A lower number swallows a score whole.
    return y


def avoid_infinite_results(g: Draft) -> None:
    for node in g.nodes:
        if function := ARITHMETIC.get(node.op):
            g.avoid(
                "LiteRT's reference arithmetic clamps an infinity to the largest float",
                [x for x in node.inputs if x],
                lambda a, b, function=function: np.isinf(function(a, b)).any(),
                voids_shapes=False,
            )


def attention(g: Draft) -> Value:
    heads, depth, queries = g.pick(1, 2, 2, 3), g.size(), g.dim(0.5)
    keys = queries if g.chance(0.5) else g.dim(0.5)
    outer: list[Dim] = g.pick(*[[g.batch, heads]] * 8, [g.batch], [heads, g.batch])

    def operand(length: Dim, size: int, as_columns: bool = False) -> Value:
        leading = [1 if g.chance(0.1) else dim for dim in outer][g.chance(0.03) :]
        order = list(range(len(leading) + 2))
        if len(leading) == 2 and g.chance(0.6):
            order = [0, 2, 1, 3]
            shape = [leading[0], length, leading[1], size]
            sizes = fixed(shape[2:])
            if sizes and not g.is_tflite and g.chance(0.4):
                flat = g.matmul(g.input([*shape[:2], 4]), g.weights(4, math.prod(sizes), depth=4))
                x = g.op("Reshape", flat, [0, 0, *sizes], shape=shape)
            else:
                x = g.input(shape)
        elif as_columns and g.chance(0.3):
            return g.input([*leading, size, length])
        else:
            x = (g.operand if g.inputs and g.chance(0.1) else g.input)([*leading, length, size])
        if as_columns and g.chance(0.5):
            x, order = g.transpose(x, order), sorted(order)
        if as_columns:
            order[-2:] = order[-1], order[-2]
        return x if order == sorted(order) else g.transpose(x, order)

    def scaled(x: Value, probability: float) -> Value:
        if not g.chance(probability):
            return x
        scale = g.pick(*[depth**-0.5] * 5, 1.0, -0.5, 2.0)
        if g.chance(0.07):
            return g.binary("Mul", x, g.operand(g.narrowed(x.shape)))
        return (
            g.binary("Mul", x, number(g, scale))
            if g.chance(0.5)
            else g.binary("Div", x, number(g, 1 / scale))
        )

    q, k = scaled(operand(queries, depth), 0.25), scaled(operand(keys, depth, True), 0.2)
    scores = scaled(scaled(g.matmul(q, k), 0.7), 0.1)
    whole = broadcast([*outer, queries, keys], scores.shape)
    if queries == 1 and g.chance(0.5):
        whole[-2] = 3
    for _ in range(g.pick(0, 1, 1, 1, 1, 2, 3)):
        scores = masked(g, scores, whole)
    scores = scaled(scores, 0.07)
    last = scores.rank - 1
    axis = last if g.is_tflite or g.chance(0.9) else g.axis(scores)
    options: dict[str, Any] = {"axis": g.spelt(axis, scores.rank)} if g.chance(0.9) else {}
    if g.is_tflite and g.chance(0.15):
        options["beta"] = 0.5
    if g.is_tflite:
        avoid_infinite_results(g)
    shares = g.op("Softmax", scores, **options)
    if g.chance(0.3):
        test: list[Any] = ["NOT_EQUAL", shares, shares] if g.is_tflite else ["IsNaN", shares]
        shares = g.where(g.op(*test, dtype=BOOL), number(g, g.pick(0, 0, 0, 0, 0.25)), shares)
    y = g.matmul(shares, operand(keys, g.pick(depth, g.size())))
    return g.transpose(y, [0, 2, 1, 3]) if y.rank == 4 and g.chance(0.5) else y
