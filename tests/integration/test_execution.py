"""How requests become runs: rows, shapes that change, signatures and failures within a batch."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from tests.support import (
    Case,
    Model,
    RequestError,
    Server,
    Tensor,
    check,
    random_tensor,
    run_litert,
)
from tests.support.server import Reply


def dense(m: Model, x: Tensor, rng: np.random.Generator, width: int = 4) -> Tensor:
    """Makes merging rows pay."""
    weights = random_tensor(rng, [3, width])
    return m.op("FULLY_CONNECTED", x, weights, None)


def shape_from_input(m: Model, x: Tensor, *rest: Any) -> Tensor:
    rows = m.op("STRIDED_SLICE", m.op("SHAPE", x, dtype="INT32", out_type="INT32"), [0], [1], [1])
    return m.op("CONCATENATION", rows, list(rest), axis=0)


# Each takes a [1,4,4] tensor to one that leads with 1. Those that would mix rows must not merge.
ROW_BODIES = {
    "constant_reshape": lambda m, x: m.op("RESHAPE", x, [1, 2, 8]),
    "computed_reshape": lambda m, x: m.op("RESHAPE", x, shape_from_input(m, x, 16)),
    "through_more_rows": lambda m, x: m.op("RESHAPE", m.op("RESHAPE", x, [4, 4]), [1, 16]),
    "slice": lambda m, x: m.op("SLICE", x, [0, 1, 0], [1, 2, 4]),
    "strided_slice": lambda m, x: m.op("STRIDED_SLICE", x, [0, 3, 0], [1, 0, 4], [1, -2, 1]),
    "transpose": lambda m, x: m.op("TRANSPOSE", x, [0, 2, 1]),
    "gather": lambda m, x: m.op("GATHER", x, [3, 1], axis=1),
    "tile": lambda m, x: m.op("TILE", x, [1, 2, 1]),
    "broadcast": lambda m, x: m.op("BROADCAST_TO", m.op("RESHAPE", x, [1, 1, 16]), [1, 2, 16]),
    "pad": lambda m, x: m.op("PAD", x, [[0, 0], [1, 2], [0, 0]]),
    "reversed_rows": lambda m, x: m.op("REVERSE_V2", m.op("RESHAPE", x, [-1, 4]), [0]),
    "transposed_rows": lambda m, x: m.op("TRANSPOSE", x, [1, 0, 2]),
    "joined_rows": lambda m, x: m.op("CONCATENATION", x, m.op("NEG", x), axis=0),
    "tiled_rows": lambda m, x: m.op("TILE", x, [2, 1, 1]),
    "first_row": lambda m, x: m.op("GATHER", x, [0]),
    "last_row": lambda m, x: m.op("STRIDED_SLICE", x, [-1], [0], [1], end_mask=1),
    "mean_of_rows": lambda m, x: m.op("SUB", x, m.op("MEAN", x, [0], keep_dims=True)),
    "phases": lambda m, x: m.op("SPACE_TO_BATCH_ND", x, [2], [[0, 0]]),
    "times_row_count": lambda m, x: m.op(
        "MUL", x, m.op("CAST", shape_from_input(m, x, 1, 1, 1), dtype="FP32")
    ),
}


def test_rows_get_the_answers_that_they_get_alone(rng: np.random.Generator) -> None:
    cases = []
    for name, body in ROW_BODIES.items():
        m = Model()
        result = dense(m, body(m, m.input(shape=[1, 4, 4])), rng)
        m.output(m.op("RESHAPE", result, [1, -1]))
        rows = random_tensor(rng, [3, 4, 4])
        alone = np.concatenate([run_litert(m, [row[None]])[0] for row in rows])
        picks = [0], [0, 1, 2], rng.integers(0, 3, 70)
        cases += [Case(m, [rows[pick]], [alone[pick]], name) for pick in picks]
    check(cases)


def test_a_free_first_axis_that_relates_rows_runs_whole(rng: np.random.Generator) -> None:
    m = Model()
    x = m.input(shape=[1, 4], free_axes=[0])
    m.output(dense(m, m.op("REVERSE_V2", x, [0]), rng))
    check(Case(m, [random_tensor(rng, [rows, 4])]) for rows in (1, 2, 5, 100))


def test_steps_after_a_shape_that_depends_on_data(rng: np.random.Generator) -> None:
    m = Model()
    x = m.input(shape=[6, 4], free_axes=[0])
    is_kept = m.op("GREATER", m.op("SUM", x, [1]), 0.0, dtype="BOOL")
    kept = m.op("GATHER_ND", x, m.op("WHERE", is_kept, dtype="INT64"))
    m.output(
        m.op("RELU", dense(m, kept, rng)),
        m.op("SHAPE", kept, dtype="INT32", out_type="INT32"),
        kept,
        kept,
    )
    inputs = [random_tensor(rng, [rows, 4]) for rows in (6, 6, 1, 40, 6)]
    nothing = [np.zeros((0, 3), "f4"), [0, 4], *[np.zeros((0, 4), "f4")] * 2]
    inputs[2] = abs(inputs[2])
    check([*(Case(m, [x]) for x in inputs), Case(m, [-abs(inputs[0])], nothing)])


def test_more_shapes_than_cached_plans(rng: np.random.Generator) -> None:
    m = Model()
    x = m.input(shape=[2, 1], dtype="INT32", free_axes=[1])
    m.output(m.op("TRANSPOSE", x, [1, 0]))
    inputs = [random_tensor(rng, [2, width], "INT32") for width in [*range(80), 1, 79]]
    check(Case(m, [x], [x.T]) for x in inputs)


def test_outputs_that_are_inputs_constants_or_repeats(rng: np.random.Generator) -> None:
    m, row = Model(), random_tensor(rng, [1, 3])
    x = m.input(row)
    negated = m.op("NEG", x)
    m.output(negated, x, m.constant(row), negated, m.op("RESHAPE", x, [1, 3, 1]))
    rows = random_tensor(rng, [4, 3])
    expected = [-rows, rows, row.repeat(4, 0), -rows, rows[..., None]]
    check([Case(m), Case(m, [rows], expected)])


def test_further_signatures(rng: np.random.Generator) -> None:
    m = Model()
    m.output(m.op("NEG", m.input(random_tensor(rng, [1, 4]))))
    m.signature("negate", ["x"], ["y"])
    other = m.subgraph()
    table, ids = other.input(random_tensor(rng, [5, 2])), other.input([4, 0, 4])
    other.output(other.op("GATHER", table, ids), other.op("NEG", ids))
    m.signature("pick", ["table", "ids"], ["rows", "negated"], other)
    check(Case(m, signature=name) for name in (None, "pick", "negate"))


def test_rows_whose_outputs_do_not_stack_are_refused(
    serve: Callable[..., Server], tmp_path: Path
) -> None:
    m = Model()
    places = m.op("WHERE", m.input(shape=[1, 3], dtype="BOOL"), dtype="INT64")
    m.output(m.op("EXPAND_DIMS", places, 0, output_shape=[1, 1, 2]))
    m.outputs[0].free_axes = [1]
    server = serve(m.save(tmp_path / "where.tflite"))
    (found,) = server.infer("where", [np.eye(3, dtype=bool)])
    assert found.tolist() == [[[0, 0]], [[0, 1]], [[0, 2]]]
    with pytest.raises(RequestError, match=r"400: .*does not stack"):
        server.infer("where", [np.tri(3, dtype=bool)])


@pytest.mark.parametrize("op", ["GATHER", "EMBEDDING_LOOKUP"])
def test_a_bad_id_fails_alone_in_its_batch(
    op: str, rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path
) -> None:
    m, table = Model(), random_tensor(rng, [10, 4])
    ids = m.input([0])
    operands = (table, ids) if op == "GATHER" else (ids, table)
    m.output(dense(m, m.op(op, *operands, dtype="FP32"), rng))
    # The batch can only start once it is full.
    flags = "--workers", 1, "--max-batch", 4, "--max-delay-us", 60_000_000
    server = serve(m.save(tmp_path / "embed.tflite"), *flags)

    def ask(id_: int) -> Reply:
        request = {"inputs": [{"name": ids.name, "datatype": "INT32", "shape": [1], "data": [id_]}]}
        return server.post("/v2/models/embed/infer", request)

    with ThreadPoolExecutor(4) as pool:
        replies = dict(zip([3, 10, 9, 0], pool.map(ask, [3, 10, 9, 0]), strict=True))
    failed = replies.pop(10)
    assert failed.status == 400
    assert "index 10" in failed.json()["error"]
    for id_, reply in replies.items():
        assert reply.checked().json()["parameters"]["batch_size"] == 4
        expected = run_litert(m, [[id_]])[0].ravel()
        np.testing.assert_allclose(reply.json()["outputs"][0]["data"], expected, atol=1e-6)
