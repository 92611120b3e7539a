"""Empty tensors and odd sizes: tensord answers what ONNX Runtime answers, and refuses the rest."""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

from tests.generated.onnx_oracle import REFUSALS
from tests.support import RequestError, Server, random_tensor
from tests.support.onnx_graphs import Graph, session
from tests.support.oracle import difference

Build = Callable[[Graph, str], str]
SIZES = (0, 1, 2, 4)


def ramp(*shape: int) -> np.ndarray:
    return np.linspace(-1, 2, np.prod(shape), dtype=np.float32).reshape(shape)


def layer(op: str, *filters: int, outputs: int = 2, **how) -> Build:
    return lambda g, x: g.op(op, x, ramp(*filters), ramp(outputs), **how)


def scatter_row(op: str, indices: Callable[[Graph, str], object]) -> Build:
    def build(g: Graph, x: str) -> str:
        row = g.op("ReduceSum", x, [0])
        return g.op(op, x, indices(g, row), row)

    return build


def ones_like(g: Graph, x: str) -> str:
    return g.op("Add", g.op("Cast", g.op("Mul", x, 0.0), to=7), 1)


# The input's shape, with None for an axis that takes each of SIZES, and the graph.
CASES: dict[str, tuple[list[int | None], Build]] = {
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
    "hardmax": ([None, None], lambda g, x: g.op("Hardmax", x)),
    "resize": ([None, 1, None, 2], lambda g, x: g.op("Resize", x, "", [1.0, 1.0, 0.5, 2.0])),
}


@pytest.mark.parametrize("name", CASES)
def test_every_size_fares_as_in_onnx_runtime(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path, name: str
) -> None:
    declared, build = CASES[name]
    g = Graph()
    x = g.input(ramp(*(size or 1 for size in declared)))
    for axis, size in enumerate(declared):
        if size is None:
            g.proto.input[0].type.tensor_type.shape.dim[axis].dim_param = f"axis{axis}"
    path = g.output(build(g, x), dtype="f4").save(tmp_path / "m.onnx")
    server, oracle = serve(path), session(path)
    for shape in itertools.product(*([size] if size else SIZES for size in declared)):
        feed = {x: random_tensor(rng, shape)}
        try:
            (theirs,) = oracle.run(None, feed)
        except REFUSALS:
            with pytest.raises(RequestError) as refused:
                server.infer("m", feed)
            assert refused.value.status == 400, shape
        else:
            assert difference(server.infer("m", feed)[0], theirs, 1e-5, 1e-5) is None, shape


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
