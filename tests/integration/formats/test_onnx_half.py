"""FP16 graphs are computed in FP32, and rounded where ONNX Runtime rounds them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto
from onnxruntime.transformers.float16 import convert_float_to_float16

from tests.support import Server, random_tensor
from tests.support.onnx_graphs import Graph, session, steps_of
from tests.support.oracle import difference

HALF, SINGLE = TensorProto.FLOAT16, TensorProto.FLOAT

# The square of the first overflows FP16, and that of the second needs more digits than it has.
HALVES = np.float16([300, 1.001])
SINGLES = np.float32([70000, 1.0001])


def square(g: Graph, x: str) -> str:
    return g.op("Mul", x, x)


def between_nodes(g: Graph) -> None:
    g.output(g.op("Sqrt", g.op("Reshape", square(g, g.input(HALVES)), [2, 1])))


def an_output_that_is_also_read(g: Graph) -> None:
    squares = square(g, g.input(HALVES))
    g.output(squares, g.op("Sqrt", squares))


def casts_after_arithmetic(g: Graph) -> None:
    squares = square(g, g.input(HALVES))
    g.output(*(g.op("Cast", squares, to=to) for to in (SINGLE, TensorProto.INT64)))
    g.output(g.op("Sqrt", g.op("Cast", squares, to=HALF)))


def a_cast_before_arithmetic(g: Graph) -> None:
    halves = g.op("Cast", g.input(SINGLES), to=HALF)
    g.output(g.op("Cast", g.op("Sqrt", square(g, halves)), to=SINGLE))


def a_cast_there_and_back(g: Graph) -> None:
    halves = g.op("Cast", g.op("Neg", g.input(SINGLES)), to=HALF)
    g.output(g.op("Neg", g.op("Cast", halves, to=SINGLE)))


def selected_and_gathered(g: Graph) -> None:
    x = g.input(HALVES)
    rows = g.op("Gather", np.float16([[2, 3], [400, 5]]), g.input(np.array(1)))
    chosen = g.op("Where", g.input(np.array([True, False])), square(g, rows), square(g, x))
    g.output(g.op("Sqrt", chosen), rows)


def edges_of_branches(g: Graph) -> None:
    x, yes, no = g.input(HALVES), Graph(prefix="y"), Graph(prefix="n")
    inside, captured = yes.op("Sqrt", square(yes, x)), yes.op("Sqrt", square(g, x))
    yes.output(inside, captured, square(yes, x), dtype="f2")
    no.output(*(no.op("Neg", x) for _ in range(3)), dtype="f2")
    *rest, last = g.ops(
        3, "If", g.input(np.array(True)), then_branch=yes.proto, else_branch=no.proto
    )
    g.output(*rest, g.op("Sqrt", last))


def edges_of_a_loop(g: Graph) -> None:
    body = Graph(prefix="b")
    _, goes_on, x = (body.input(v) for v in (np.array(0), np.array(True), HALVES))
    body.output(body.op("Identity", goes_on), dtype="?")
    body.output(body.op("Add", body.op("Sqrt", square(body, x)), np.float16(0.1)), dtype="f2")
    g.output(g.op("Loop", 20, True, g.input(HALVES), body=body.proto))


def statistics_of_a_norm(g: Graph) -> None:
    g.output(*g.ops(3, "LayerNormalization", g.input(np.float16([[300, 44]])), HALVES))


CASES = [
    between_nodes,
    an_output_that_is_also_read,
    casts_after_arithmetic,
    a_cast_before_arithmetic,
    a_cast_there_and_back,
    selected_and_gathered,
    edges_of_branches,
    edges_of_a_loop,
    statistics_of_a_norm,
]


@pytest.mark.parametrize("flags", [(), ("--disable-passes", "all")])
def test_rounding(serve: Callable[..., Server], tmp_path: Path, flags: tuple[str, ...]) -> None:
    graphs = {case.__name__: Graph() for case in CASES}
    for case in CASES:
        case(graphs[case.__name__])
        graphs[case.__name__].save(tmp_path / f"{case.__name__}.onnx")
    server = serve(tmp_path, *flags)
    for name, g in graphs.items():
        for ours, theirs in zip(server.infer(name, g.feed), g.expected(), strict=True):
            assert difference(ours, theirs, 1e-6, 0) is None, name


def convolutions(rng: np.random.Generator) -> Graph:
    g = Graph()
    x = g.input(random_tensor(rng, [1, 4, 8, 8]))
    for groups in 1, 4:
        x = g.op("Conv", x, random_tensor(rng, [4, 4 // groups, 3, 3]), group=groups, pads=[1] * 4)
        x = g.op("BatchNormalization", x, *random_tensor(rng, [4, 4], low=0.5, high=2))
        x = g.op("Clip", x, 0.0, 6.0)
    x = g.op("Flatten", g.op("GlobalAveragePool", x))
    return g.output(g.op("Gemm", x, *(random_tensor(rng, s) for s in ([4, 5], [5]))), dtype="f4")


def transformer(rng: np.random.Generator) -> Graph:
    g = Graph()
    x = g.input(random_tensor(rng, [1, 2, 6, 8]))
    centred = g.op("Sub", x, g.op("ReduceMean", x, axes=[-1]))
    variance = g.op("ReduceMean", g.op("Pow", centred, 2.0), axes=[-1])
    x = g.op("Div", centred, g.op("Sqrt", g.op("Add", variance, 1e-5)))
    x = g.op("Add", g.op("Mul", x, random_tensor(rng, [8])), random_tensor(rng, [8]))
    q, k, v = (
        g.op("Add", g.op("MatMul", x, random_tensor(rng, [8, 8]) / 8), random_tensor(rng, [8]))
        for _ in range(3)
    )
    scores = g.op("Mul", g.op("MatMul", q, g.op("Transpose", k, perm=[0, 1, 3, 2])), 0.35)
    return g.output(g.op("MatMul", g.op("Softmax", scores), v), dtype="f4")


def gelu(rng: np.random.Generator) -> Graph:
    g = Graph()
    x = g.input(random_tensor(rng, [2, 8]))
    gate = g.op("Add", g.op("Erf", g.op("Div", x, 2**0.5)), 1.0)
    return g.output(g.op("Mul", g.op("Mul", x, gate), 0.5), dtype="f4")


@pytest.mark.parametrize("network", [convolutions, transformer, gelu])
def test_a_converted_model_is_fused_as_its_original(
    rng: np.random.Generator,
    serve: Callable[..., Server],
    tmp_path: Path,
    network: Callable[[np.random.Generator], Graph],
) -> None:
    g, path = network(rng), tmp_path / "half.onnx"
    original = g.save(tmp_path / "single.onnx")
    path.write_bytes(convert_float_to_float16(g.model(), keep_io_types=True).SerializeToString())
    half, single = ([op for op in steps_of(file) if op != "IDENTITY"] for file in (path, original))
    assert half == single
    (ours,), (theirs,) = serve(path).infer("half", g.feed), session(path).run(None, g.feed)
    assert difference(ours, theirs, 1e-3, 1e-3) is None
