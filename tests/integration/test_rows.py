"""A free first axis counts rows only where that is proved. ONNX Runtime gives the answers."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

from tests.support import BINARY, Model, RequestError, Serve, random_tensor
from tests.support.onnx_graphs import Graph

Body = Callable[[Graph, str], str]
LAST = np.iinfo(np.int64).max
WEIGHTS = np.linspace(-1, 1, 24, dtype=np.float32).reshape(6, 4)


def row_count(g: Graph, x: str) -> str:
    return g.op("Slice", g.op("Shape", x), [0], [1])


def sizes(g: Graph, *parts: str | list[int]) -> str:
    return g.op("Concat", *parts, axis=0)


def expanded_as_pytorch_does(g: Graph, x: str) -> str:
    shape = sizes(g, row_count(g, x), [-1], [-1])
    shape = g.op("Where", g.op("Equal", shape, -1), [1, 1, 1], shape)
    return g.op("Concat", g.op("Expand", WEIGHTS.reshape(1, 4, 6), shape), x, axis=1)


def through_time_major(g: Graph, x: str) -> str:
    flat = g.op("Reshape", g.op("Transpose", x, perm=[1, 0, 2]), [-1, 6])
    back = g.op("Reshape", g.op("MatMul", flat, WEIGHTS), [4, -1, 4])
    return g.op("Transpose", back, perm=[1, 0, 2])


def heads_in_the_batch(g: Graph, x: str) -> str:
    heads = g.op("Reshape", x, sizes(g, g.op("Mul", row_count(g, x), [2]), [2, 6]))
    scores = g.op("MatMul", heads, g.op("Transpose", heads, perm=[0, 2, 1]))
    return g.op("Reshape", scores, sizes(g, row_count(g, x), [-1]))


def row_numbers(g: Graph, x: str) -> str:
    """As [N, 1]."""
    return g.op("Unsqueeze", g.op("Range", 0, g.op("Squeeze", row_count(g, x)), 1), [1])


def picked_when_flat(g: Graph, x: str, step: int, offsets: list[int]) -> str:
    places = g.op("Add", g.op("Mul", row_numbers(g, x), step), offsets)
    return g.op("Gather", g.op("Reshape", x, [-1, 6]), places)


def picked_by_pairs(g: Graph, x: str, first: Body = row_numbers) -> str:
    """The second of each pair depends on the data."""
    best = g.op("ArgMax", g.op("ReduceSum", x, [2], keepdims=0), axis=1)
    return g.op("GatherND", x, g.op("Concat", first(g, x), best, axis=1))


def recurrent(g: Graph, x: str, is_time_major: bool) -> str:
    weights = np.linspace(-1, 1, 2 * 12 * 9, dtype=np.float32).reshape(2, 12, 9)
    x = g.op("Transpose", x, perm=[1, 0, 2]) if is_time_major else x
    start = g.op("ConstantOfShape", sizes(g, [2], g.op("Slice", g.op("Shape", x), [1], [2]), [3]))
    operands = [x, weights[..., :6].copy(), weights[..., 6:].copy(), "", "", start]
    y, last = g.ops(2, "LSTM", *operands, hidden_size=3, direction="bidirectional")
    return g.op("Transpose", g.op("Add", y, last), perm=[2, 0, 1, 3] if is_time_major else range(4))


# Each takes a tensor of [N, 4, 6].
APART: dict[str, Body] = {
    "dense": lambda g, x: g.op("MatMul", x, WEIGHTS),
    "open_reshape": lambda g, x: g.op("Reshape", x, [-1, 24]),
    "copied_size": lambda g, x: g.op("Reshape", x, [0, -1]),
    "slice_to_the_end": lambda g, x: g.op("Slice", x, [0, 1], [LAST, 3], [0, 1]),
    "slice_to_the_count": lambda g, x: g.op("Slice", x, [0], row_count(g, x), [0]),
    "filled": lambda g, x: g.op("Add", x, g.op("ConstantOfShape", g.op("Shape", x))),
    "tiled_constant": lambda g, x: g.op(
        "Mul", x, g.op("Tile", WEIGHTS.reshape(1, 4, 6), sizes(g, row_count(g, x), [1, 1]))
    ),
    "behind_a_new_axis": lambda g, x: g.op("Squeeze", g.op("Relu", g.op("Unsqueeze", x, [0])), [0]),
    "expanded": expanded_as_pytorch_does,
    "time_major": through_time_major,
    "heads": heads_in_the_batch,
    "own_elements": lambda g, x: picked_when_flat(g, x, 4, [3, 0]),
    "own_pairs": picked_by_pairs,
    "lstm": lambda g, x: recurrent(g, x, is_time_major=True),
}

# For one row and for two, most of these cannot be told from the above.
RELATED: dict[str, Body] = {
    "first_three": lambda g, x: g.op("Slice", x, [0], [3], [0]),
    "last_three": lambda g, x: g.op("Slice", x, [-3], [LAST], [0]),
    "at_most_two": lambda g, x: g.op("Slice", x, [0], g.op("Min", row_count(g, x), [2]), [0]),
    "elements_of_the_row_before": lambda g, x: picked_when_flat(g, x, 4, [-1, 0]),
    "elements_at_another_step": lambda g, x: picked_when_flat(g, x, 3, [2, 0]),
    "pairs_from_half_way": lambda g, x: picked_by_pairs(
        g, x, lambda g, x: g.op("Div", row_numbers(g, x), 2)
    ),
    "row_numbers": row_numbers,
    "plus_its_number": lambda g, x: g.op(
        "Add", x, g.op("Cast", g.op("Unsqueeze", row_numbers(g, x), [2]), to=1)
    ),
    "table_by_number": lambda g, x: g.op("Gather", np.arange(99, dtype="f4"), row_numbers(g, x)),
    "lstm_along_the_rows": lambda g, x: recurrent(g, x, is_time_major=False),
    "running_sum": lambda g, x: g.op("CumSum", x, 0),
    "shares_of_all": lambda g, x: g.op("Softmax", x, axis=0),
    "one_line": lambda g, x: g.op("Reshape", x, [1, -1]),
    "interleaved": lambda g, x: g.op("Reshape", g.op("Transpose", x, perm=[1, 0, 2]), [-1, 24]),
    "rows_innermost": lambda g, x: g.op(
        "Transpose", g.op("Reshape", x, sizes(g, [24], row_count(g, x)))
    ),
    "times_a_third_of_the_count": lambda g, x: g.op(
        "Mul", x, g.op("Cast", g.op("Div", g.op("Add", row_count(g, x), [3]), [3]), to=1)
    ),
    "filtered": lambda g, x: g.op(
        "Reshape",
        g.op("Conv", g.op("Reshape", x, [1, 1, -1]), np.float32([[[1, 2, 4]]]), pads=[1, 1]),
        [-1, 24],
    ),
}


def signature_of(path: Path) -> dict[str, bool]:
    return json.loads(subprocess.check_output([BINARY, "inspect", path, "--json"]))["signatures"][0]


@pytest.mark.parametrize("bodies", [APART, RELATED], ids=["apart", "related"])
def test_a_request_gets_the_models_answer(
    serve: Serve, tmp_path: Path, rng: np.random.Generator, bodies: dict[str, Body]
) -> None:
    graphs = {name: Graph() for name in bodies}
    for name, g in graphs.items():
        g.output(bodies[name](g, g.input(random_tensor(rng, [1, 4, 6]), free=[0])))
        assert signature_of(g.save(tmp_path / f"{name}.onnx"))["takes_rows"] == (bodies is APART), (
            name
        )
    server = serve(tmp_path, "--max-batch", "4")
    server.settled_index(len(graphs))
    for name, g in graphs.items():
        for rows in (1, 2, 3, 7, 70):
            x = random_tensor(rng, [rows, 4, 6])
            (expected,) = g.expected({"v1": x})
            (actual,) = server.infer(name, [x])
            assert actual.shape == expected.shape, name
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    "shapes",
    [([0, 6], [0, 6]), ([2, 6], [5, 6]), ([1, 6], [3, 6]), ([100_000, 6], [100_000, 6])],
    ids=str,
)
def test_two_towers_take_any_first_sizes(
    serve: Serve, tmp_path: Path, rng: np.random.Generator, shapes: tuple[list[int], list[int]]
) -> None:
    g = Graph()
    for _ in shapes:
        g.output(g.op("MatMul", g.input(random_tensor(rng, [1, 6]), free=[0]), WEIGHTS))
    feed = {name: random_tensor(rng, shape) for name, shape in zip(g.feed, shapes, strict=True)}
    outputs = serve(g.save(tmp_path / "m.onnx")).infer("m", feed)
    for actual, expected in zip(outputs, g.expected(feed), strict=True):
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_one_value_beside_a_batch_or_one_for_each_row(
    serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    g = Graph()
    g.output(g.op("Div", g.input(random_tensor(rng, [1, 4]), free=[0]), g.input(np.float32([1]))))
    server = serve(g.save(tmp_path / "m.onnx"))
    x = random_tensor(rng, [3, 4])
    for divisors in np.float32([0.5]), np.float32([0.5, 2, 4]):
        np.testing.assert_array_equal(server.infer("m", [x, divisors])[0], x / divisors[:, None])
    with pytest.raises(RequestError, match="has 2 rows"):
        server.infer("m", [x, np.float32([1, 2])])


def test_a_free_batch_that_constants_fix_at_one_takes_rows(
    serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    g = Graph()
    x = g.input(random_tensor(rng, [1, 2, 3]), free=[0])
    g.output(g.op("Softmax", g.op("MatMul", g.op("Reshape", x, [1, 6]), WEIGHTS)))
    rows = random_tensor(rng, [5, 2, 3])
    expected = np.concatenate([g.expected({x: row[None]})[0] for row in rows])
    (actual,) = serve(g.save(tmp_path / "m.onnx")).infer("m", [rows])
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_serving_default_is_the_default_wherever_it_stands(serve: Serve, tmp_path: Path) -> None:
    m = Model()
    m.output(m.op("ABS", m.input(shape=[1, 2])))
    m.signature("magnitude", ["x"], ["y"])
    other = m.subgraph()
    other.output(other.op("NEG", other.input(shape=[1, 2])))
    m.signature("serving_default", ["x"], ["y"], other)
    server = serve(m.save(tmp_path / "m.tflite"))
    x = np.float32([[1, -2]])
    np.testing.assert_array_equal(server.infer("m", {"x": x})[0], -x)
    np.testing.assert_array_equal(server.infer("m", {"x": x}, signature="magnitude")[0], abs(x))
