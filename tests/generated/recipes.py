"""The kinds of graph. They take turns, so a graph's number alone says which kind it is."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.generated import blocks, exports, formulas, layers, quantised, rows, steps, tflite_layers
from tests.generated.draft import BOOL, F32, I32, I64, U8, Draft, Value


@dataclass(frozen=True)
class Recipe:
    name: str
    draw: Callable[[Draft], Value]
    turns: int = 1
    least_opset: int = 0
    tail: float = 0.25  # The chance that a random operator follows.
    aim: str = ""  # A pass that brings no new kind of step, and that these graphs must set off.


def any_steps(g: Draft) -> list[steps.Step]:
    return steps.PORTABLE if g.is_tflite else layers.ALL


def operators(g: Draft) -> Value:
    x = g.input(g.shape(), g.pick(*[F32] * 12, I32, I64, U8, BOOL))
    return steps.walk(g, x, any_steps(g), g.pick(1, 2, 2, 3, 4, 6))


def half(g: Draft) -> Value:
    g.is_half = True
    if g.chance(0.2):  # The squares pass FP16's largest number, and the result does not.
        x = g.input(g.shape(2), F32, lambda shape: g.numbers(shape) * 200)
        squares = g.reduce("ReduceSum", g.binary("Mul", x, x), [1])
        return g.binary("Div", x, g.op("Sqrt", g.binary("Add", squares, 1.0)))
    kinds = [formulas.gelu, formulas.gated, formulas.norm, formulas.attention]
    return g.pick(*kinds, layers.scaled_dense, layers.scaled_convolution, layers.padded_layer)(g)


# Attention has no tail, since runtimes differ on what a NaN becomes in a maximum or a clamp.
SHARED = [
    Recipe("gelu", formulas.gelu),
    Recipe("silu and hard swish", formulas.gated),
    Recipe("norm", formulas.norm, 2),
    Recipe("attention", formulas.attention, 4, tail=0),
    Recipe("residual", blocks.residual, 2, aim="epilogues"),
    Recipe("enlarging", blocks.enlarging, aim="enlarging"),
]
ONNX = [
    *SHARED,
    Recipe("operators", operators, 7),
    Recipe("related rows", rows.related_rows, 5),
    Recipe("layout", layers.between_layers, 3),
    Recipe("scaled dense", layers.scaled_dense),
    Recipe("scaled convolution", layers.scaled_convolution),
    Recipe("padded layer", layers.padded_layer),
    Recipe("clamped arithmetic", layers.clamped_arithmetic),
    Recipe("resize and pools", layers.one_layer, 2),
    Recipe("channels, infinities", layers.corners, tail=0),
    Recipe("recurrent", layers.sequence),
    Recipe("qdq", quantised.between_quantisers, 3, least_opset=11, tail=0),
    Recipe("dynamic quantisation", quantised.dynamic_dense, least_opset=11),
    Recipe("exported attention", exports.attention, 3, least_opset=13, tail=0),
    Recipe("rounded attention", exports.rounded_attention, 2, least_opset=13, tail=0),
    Recipe("numbered rows", exports.numbered_rows, least_opset=13),
    Recipe("broadcast arithmetic", exports.broadcast_arithmetic, least_opset=11),
    Recipe("branch on a size", exports.branch_on_size, least_opset=11),
    Recipe("projections", blocks.projections, least_opset=13, tail=0, aim="projections"),
    Recipe("narrow table", blocks.narrow_table, least_opset=21, aim="narrow-weights"),
    Recipe("fp16", half, 2, least_opset=13, tail=0),
]
TFLITE = [
    *SHARED,
    Recipe("operators", operators, 4),
    Recipe("related rows", rows.related_rows, 3),
    Recipe("absorbed", tflite_layers.absorbed, 4, tail=0),
    Recipe("other sign", tflite_layers.other_sign, 2, tail=0),
    Recipe("network", tflite_layers.network, 4, tail=0),
    Recipe("composites", tflite_layers.composites, tail=0),
    Recipe("shared memory", tflite_layers.shared_memory, 3, tail=0),
    Recipe("scaled layer", tflite_layers.scaled_layer, 2),
    Recipe("transposed layers", tflite_layers.transposed_layers, 2),
    Recipe("chain", tflite_layers.chain, tail=0),
]
TURNS = {
    name: [recipe for recipe in recipes for _ in range(recipe.turns)]
    for name, recipes in (("onnx", ONNX), ("tflite", TFLITE))
}


def recipe_of(format_name: str, index: int) -> Recipe:
    return TURNS[format_name][index % len(TURNS[format_name])]


def draw(format_name: str, seed: int, index: int) -> Draft:
    recipe = recipe_of(format_name, index)
    g = Draft(seed, index, format_name == "tflite", recipe.least_opset)
    y = recipe.draw(g)
    if g.chance(recipe.tail):
        y = steps.walk(g, y, any_steps(g), 1)
    g.finish(g.unsqueeze(y, 0) if y in g.inputs else y)
    return g
