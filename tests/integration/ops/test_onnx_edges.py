"""Empty tensors and odd sizes: tensord answers what ONNX Runtime answers, and refuses the rest."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from tests.generated.onnx_oracle import REFUSALS
from tests.support import Array, RequestError, Serve, Server, random_tensor
from tests.support.onnx_graphs import Graph, session
from tests.support.oracle import difference

Build = Callable[[Graph, str], str]
Declared = list[int | None]  # None for an axis that is free.
SIZES = (0, 1, 2, 4)


def ramp(*shape: int) -> Array:
    return np.linspace(-1, 2, np.prod(shape), dtype=np.float32).reshape(shape)


def layer(op: str, *filters: int, outputs: int = 2, **how: Any) -> Build:
    return lambda g, x: g.op(op, x, ramp(*filters), ramp(outputs), **how)


def scatter_row(op: str, indices: Callable[[Graph, str], object]) -> Build:
    def build(g: Graph, x: str) -> str:
        row = g.op("ReduceSum", x, [0])
        return g.op(op, x, indices(g, row), row)

    return build


def ones_like(g: Graph, x: str) -> str:
    return g.op("Add", g.op("Cast", g.op("Mul", x, 0.0), to=7), 1)


CASES: dict[str, tuple[Declared, Build]] = {
    "conv 1-D": ([None, 2, None], layer("Conv", 2, 2, 3)),
    "conv 2-D": ([None, None, None, 3], layer("Conv", 2, 2, 2, 1)),
    "conv 3-D": ([1, None, None, 2, 2], layer("Conv", 2, 2, 3, 1, 1)),
    "conv, same": ([None, 2, None, None], layer("Conv", 2, 2, 3, 3, auto_pad="SAME_UPPER")),
    "conv, pads alone": ([None, 2, None, None], layer("Conv", 2, 2, 2, 2, pads=[1] * 4)),
    "depthwise": ([None, None, None, 3], layer("Conv", 2, 1, 3, 1, group=2)),
    "transposed": ([None, 2, None, None], layer("ConvTranspose", 2, 2, 3, 2, strides=[1, 2])),
    "transposed in groups": (
        [None, 2, None, None],
        layer("ConvTranspose", 2, 1, 3, 3, strides=[2, 2], group=2),
    ),
    "gather": ([None, None], lambda g, x: g.op("Gather", x, [1, -2], axis=1)),
    "scatter elements": ([None, None], scatter_row("ScatterElements", ones_like)),
    "scatter rows": ([None, None], scatter_row("ScatterND", lambda g, row: [[0]])),
    "reverse sequence": ([None, 2, None], lambda g, x: g.op("ReverseSequence", x, [1, 2])),
    "compress": ([None, None], lambda g, x: g.op("Compress", x, [True, False, True], axis=1)),
    "compress, flat": ([None, None], lambda g, x: g.op("Compress", x, [False, True, True])),
    "reshape, open size": ([None, None], lambda g, x: g.op("Reshape", x, [0, -1])),
    "reshape, copied size": (
        [None],
        lambda g, x: g.op("Reshape", x, g.op("Concat", [1], g.op("Shape", x), axis=0)),
    ),
    "a first axis of 1 or 4": ([None], lambda g, x: g.op("Mul", x, ramp(1, 4))),
    "hardmax": ([None, None], lambda g, x: g.op("Hardmax", x)),
    "resize": ([None, 1, None, 2], lambda g, x: g.op("Resize", x, "", [1.0, 1.0, 0.5, 2.0])),
}


def free_input(g: Graph, declared: Declared) -> str:
    x = g.input(ramp(*(size or 1 for size in declared)))
    for axis, size in enumerate(declared):
        if size is None:
            g.proto.input[-1].type.tensor_type.shape.dim[axis].dim_param = f"{x}_{axis}"
    return x


def assert_fares_alike(server: Server, oracle: Any, feed: dict[str, Array]) -> None:
    shapes = [x.shape for x in feed.values()]
    try:
        (theirs,) = oracle.run(None, feed)
    except REFUSALS:
        with pytest.raises(RequestError) as refused:
            server.infer("m", feed)
        assert refused.value.status == 400, shapes
    else:
        assert difference(server.infer("m", feed)[0], theirs, 1e-4, 1e-4) is None, shapes


@pytest.mark.parametrize("name", CASES)
def test_every_size_fares_as_in_onnx_runtime(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path, name: str
) -> None:
    declared, build = CASES[name]
    g = Graph()
    x = free_input(g, declared)
    path = g.output(build(g, x), dtype="f4").save(tmp_path / "m.onnx")
    server, oracle = serve(path), session(path)
    for shape in itertools.product(*([size] if size else SIZES for size in declared)):
        assert_fares_alike(server, oracle, {x: random_tensor(rng, shape)})


PAIRS: dict[str, Callable[[Graph, str, str], str]] = {
    "gemm": lambda g, x, c: g.op("Gemm", x, g.op("Transpose", x), c),
    "layer norm": lambda g, x, c: g.op("LayerNormalization", x, c, c, axis=0, epsilon=0.1),
    "rms norm": lambda g, x, c: g.op("RMSNormalization", x, c, axis=0),
    "einsum": lambda g, x, c: g.op("Einsum", x, c, equation="ij,kj->ik"),
    "einsum, two sums": lambda g, x, c: g.op("Einsum", x, c, equation="ij,ij->"),
}


@pytest.mark.parametrize("name", PAIRS)
def test_operands_broadcast_as_in_onnx_runtime(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path, name: str
) -> None:
    g = Graph(opset=23)
    x, other = free_input(g, [None, None]), free_input(g, [None, None])
    path = g.output(PAIRS[name](g, x, other), dtype="f4").save(tmp_path / "m.onnx")
    server, oracle = serve(path), session(path)
    for sizes in itertools.product([1, 2, 3], repeat=4):
        feed = {x: random_tensor(rng, sizes[:2]), other: random_tensor(rng, sizes[2:])}
        assert_fares_alike(server, oracle, feed)


def test_a_first_axis_that_must_match_another_is_not_taken_for_rows(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path
) -> None:
    g = Graph()
    x, mask, values = (free_input(g, [None] * rank) for rank in (3, 1, 3))
    path = g.output(g.op("MatMul", g.op("Add", x, mask), values)).save(tmp_path / "m.onnx")
    server, oracle = serve(path), session(path)
    for keys in (2, 3):
        shapes = {x: [2, 1, keys], mask: [2], values: [2, keys, 4]}
        assert_fares_alike(server, oracle, {k: random_tensor(rng, v) for k, v in shapes.items()})


def test_a_fixed_batch_takes_rows_though_no_size_can_be_guessed(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path
) -> None:
    g = Graph()
    x = g.input(random_tensor(rng, [1, 5, 4, 4]), free=[1, 2, 3])
    g.output(g.op("Conv", x, random_tensor(rng, [2, 5, 3, 3])), dtype="f4")
    declared = g.proto.output[0].type.tensor_type.shape
    declared.dim.add(dim_value=1)
    for name in "chw":
        declared.dim.add(dim_param=name)
    rows = random_tensor(rng, [3, 5, 4, 4])
    (ours,) = serve(g.save(tmp_path / "m.onnx")).infer("m", {x: rows})
    theirs = np.concatenate([g.expected({x: row[None]})[0] for row in rows])
    assert difference(ours, theirs, 1e-5, 1e-5) is None


def test_a_long_product_runs_in_bands(
    serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    g = Graph()
    a, b = (random_tensor(rng, shape) for shape in ([2, 250, 1200], [1200, 1200]))
    g.output(g.op("MatMul", g.input(a), g.input(b)))
    (actual,) = serve(g.save(tmp_path / "m.onnx")).infer("m", g.feed)
    np.testing.assert_allclose(actual, a.astype("f8") @ b, atol=1e-5 * np.abs(a @ b).max())
