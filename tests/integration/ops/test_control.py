"""Subgraphs, variables and hash tables."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from tests.support import (
    Case,
    Model,
    RequestError,
    Server,
    Subgraph,
    Tensor,
    check,
    covers,
    random_shape,
    random_tensor,
    refusal,
    request_error,
    run_litert,
    strings,
)
from tests.support.dtypes import NUMPY_TYPES

Tensors = list[Tensor]
Body = Callable[..., Tensors]
ALL_TYPES = list(NUMPY_TYPES)
LITERT_TYPES = ["FP32", "INT8", "INT32", "INT64", "BOOL"]


def function(m: Model, arguments: Any, body: Body) -> int:
    """A subgraph that takes tensors like `arguments`, and returns what `body` makes of them."""
    g = m.subgraph()
    g.output(*body(g, *(g.input(shape=t.shape or (), dtype=t.dtype) for t in arguments)))
    return g.index


def repeat(m: Model, g: Subgraph, values: Any, times: Tensor, body: Body) -> list[Tensor]:
    """Adds to `g` a loop that applies `body` to the values, as many `times` as a tensor says."""
    carried = [*values, times]

    def condition(g: Subgraph, *arguments: Any) -> Tensors:
        return [g.op("GREATER", arguments[-1], 0, dtype="BOOL")]

    def turn(g: Subgraph, *arguments: Any) -> Tensors:
        return [*body(g, *arguments[:-1]), g.op("SUB", arguments[-1], 1)]

    return g.node(
        "WHILE",
        *carried,
        outputs=[t.dtype for t in carried],
        cond_subgraph_index=function(m, carried, condition),
        body_subgraph_index=function(m, carried, turn),
    )[:-1]


def doubled(g: Subgraph, x: Tensor) -> Tensors:
    return [g.op("CONCATENATION", x, x, axis=0)]


def handle(g: Subgraph, name: str, container: str = "") -> Tensor:
    return g.op("VAR_HANDLE", dtype="RESOURCE", shared_name=name, container=container)


def assign(g: Subgraph, name: str, value: Any, container: str = "") -> None:
    g.node("ASSIGN_VARIABLE", handle(g, name, container), value, outputs=[])


def initialiser(m: Model) -> Subgraph:
    g = m.subgraph()
    m.node("CALL_ONCE", outputs=[], init_subgraph_index=g.index)
    return g


@covers("IF", "BOOL")
@covers("WHILE STABLEHLO_COMPOSITE", LITERT_TYPES)
@covers("WHILE STABLEHLO_COMPOSITE", ALL_TYPES, oracle="NumPy")
def test_subgraphs_pass_every_type_and_may_change_shapes(rng: np.random.Generator) -> None:
    cases = []
    for dtype in ALL_TYPES:
        m, x = Model(), random_tensor(rng, random_shape(rng), dtype)
        given, times, flag = m.input(x), m.input(0), m.input(False)
        grow, keep = function(m, [given], doubled), function(m, [given], lambda g, x: [x])
        branches = {"then_subgraph_index": grow, "else_subgraph_index": keep}
        m.output(*repeat(m, m, [given], times, doubled))
        m.output(m.op("IF", flag, given, dtype=dtype, **branches))
        grow = function(m, [given], doubled)
        m.output(m.op("STABLEHLO_COMPOSITE", given, decomposition_subgraph_index=grow))
        for turns, taken in (3, True), (0, False):
            expected = [np.concatenate([x] * n) for n in (2**turns, 1 + taken, 2)]
            cases.append(Case(m, [x, turns, taken], expected))
            if dtype in LITERT_TYPES:
                cases.append(Case(m, [x, turns, taken]))
    check(cases)


def test_nested_loops_and_swapped_values() -> None:
    m = Model()
    a, b, times = m.input([0]), m.input([1]), m.input(4)

    def fibonacci(g: Subgraph, a: Tensor, b: Tensor) -> Tensors:
        return [b, g.op("ADD", a, b)]

    def three_steps(g: Subgraph, a: Tensor, b: Tensor) -> Tensors:
        return repeat(m, g, [a, b], g.constant(3), fibonacci)

    m.output(*repeat(m, m, [a, b], times, three_steps))
    check(Case(m, expected=[[144], [233]]))


def test_composites_nest_and_share_a_decomposition(rng: np.random.Generator) -> None:
    m = Model()
    x, weights = m.input(random_tensor(rng, [2, 5])), m.constant(random_tensor(rng, [5]))

    def call(g: Subgraph, subgraph: int, *arguments: Any, outputs: Any = 2) -> Tensors:
        options = {"decomposition_subgraph_index": subgraph}
        return g.node("STABLEHLO_COMPOSITE", *arguments, outputs=outputs, **options)

    def scale(g: Subgraph, x: Tensor, w: Tensor) -> Tensors:
        return [g.op("RELU", g.op("MUL", x, w)), x]

    inner = function(m, [x, weights], scale)
    outer = function(m, [x], lambda g, x: call(g, inner, x, weights.data[::-1]))
    once, same = call(m, inner, x, weights)
    m.output(call(m, inner, once, weights)[0], same, call(m, outer, x)[0])
    v, w = x.example, weights.data
    check(Case(m, expected=[((v * w).clip(0) * w).clip(0), v, (v * w[::-1]).clip(0)]))


def test_a_seeded_stream_moves_on_in_a_loop() -> None:
    def noise(g: Subgraph, *_: Any) -> Tensors:
        return [g.op("RANDOM_UNIFORM", [4], dtype="FP32", seed=7, seed2=9)]

    m = Model()
    m.output(*repeat(m, m, [m.input(np.zeros(4, "f4"))], m.input(3), noise))
    whole = Model()
    whole.output(whole.op("RANDOM_UNIFORM", whole.input([12]), dtype="FP32", seed=7, seed2=9))
    check(Case(m, expected=[run_litert(whole)[0][8:]]))


@covers("ASSIGN_VARIABLE", LITERT_TYPES)
@covers("ASSIGN_VARIABLE", ALL_TYPES, oracle="NumPy")
@covers("CALL_ONCE", "NONE")
@covers("READ_VARIABLE", "RESOURCE")
@covers("VAR_HANDLE", "RESOURCE")
def test_each_request_starts_from_the_initial_variables(rng: np.random.Generator) -> None:
    cases = []
    for dtype in ALL_TYPES:
        for declared in [2, 3], None:
            first, other, x = (random_tensor(rng, [2, 3], dtype) for _ in range(3))
            m = Model()
            start = initialiser(m)
            assign(start, "v", first)
            assign(start, "v", other, "elsewhere")
            for container, is_assigned in ("", False), ("", True), ("elsewhere", False):
                if is_assigned:
                    assign(m, "v", m.input(x))
                source = handle(m, "v", container)
                m.output(m.op("READ_VARIABLE", source, dtype=dtype, output_shape=declared))
            cases += [Case(m, expected=[first, x, other]) for _ in range(2)]
            if dtype in LITERT_TYPES:
                cases.append(Case(m))
    check(cases)


@covers("WHILE STABLEHLO_COMPOSITE", "RESOURCE", oracle="NumPy")
def test_subgraphs_share_variables_through_handles() -> None:
    def grow(g: Subgraph, variable: Tensor) -> Tensors:
        value = g.op("READ_VARIABLE", variable, dtype="BYTES")
        g.node("ASSIGN_VARIABLE", variable, *doubled(g, value), outputs=[])
        return [variable]

    m = Model()
    assign(m, "words", m.input(strings(["a", "bc"])))
    (variable,) = repeat(m, m, [handle(m, "words")], m.input(2), grow)
    callee = function(m, [variable], grow)
    m.op("STABLEHLO_COMPOSITE", variable, decomposition_subgraph_index=callee)
    m.output(m.op("READ_VARIABLE", handle(m, "words"), dtype="BYTES"))
    check(Case(m, expected=[["a", "bc"] * 8]))


def table(g: Subgraph, keys: Any, values: Any, table_id: int = 3) -> Tensor:
    types = {"key_dtype": keys.dtype, "value_dtype": values.dtype}
    return g.op("HASHTABLE", dtype="RESOURCE", output_shape=[1], table_id=table_id, **types)


@covers("HASHTABLE_IMPORT HASHTABLE_FIND", "BYTES INT64")
@covers("HASHTABLE_IMPORT HASHTABLE_FIND", "INT32", oracle="NumPy")
@covers("HASHTABLE HASHTABLE_SIZE", "RESOURCE")
def test_hash_tables(rng: np.random.Generator) -> None:
    cases = []
    for key_type, value_type in ("BYTES", "INT64"), ("INT64", "BYTES"), ("INT32", "FP32"):
        pool = random_tensor(rng, [60], key_type)
        keys, values = rng.choice(pool, 50), random_tensor(rng, [50], value_type)
        queries, fallback = rng.choice(pool, [4, 10]), random_tensor(rng, [1], value_type)
        m = Model()
        start = initialiser(m)
        for given in values, values[::-1]:
            start.node("HASHTABLE_IMPORT", table(start, keys, values), keys, given, outputs=[])
        filled = table(m, keys, values)
        m.output(m.op("HASHTABLE_FIND", filled, m.input(queries), fallback, dtype=value_type))
        m.output(m.op("HASHTABLE_SIZE", filled, dtype="INT64"))
        entries = dict(zip(keys[::-1], values[::-1], strict=True))
        found = np.array([entries.get(key, fallback[0]) for key in queries.flat], values.dtype)
        expected = [found.reshape(queries.shape), np.array([len(entries)])]
        cases.append(Case(m, expected=expected if key_type == "INT32" else None))
    check(cases)


def test_misused_resources_fail_the_request() -> None:
    def message(build: Callable[[Model, Tensor], Tensor]) -> str:
        m = Model()
        m.output(build(m, m.input(np.zeros(2, "i8"))))
        return request_error(m)

    def unassigned(m: Model, _: Tensor) -> Tensor:
        return m.op("READ_VARIABLE", handle(m, "v"), dtype="FP32")

    def other_shape(m: Model, x: Tensor) -> Tensor:
        assign(m, "v", x)
        return m.op("READ_VARIABLE", handle(m, "v"), dtype="INT64", output_shape=[3])

    def variable_as_table(m: Model, x: Tensor) -> Tensor:
        assign(m, "v", x)
        return m.op("HASHTABLE_FIND", handle(m, "v"), x, [0], dtype="INT32")

    def other_types(m: Model, x: Tensor) -> Tensor:
        filled = table(m, x.example, x.example)
        m.node("HASHTABLE_IMPORT", filled, x, x, outputs=[])
        return m.op("HASHTABLE_FIND", filled, x, ["none"], dtype="BYTES")

    assert "variable 'v' is read before it is assigned" in message(unassigned)
    assert "has shape [2]; expected [3]" in message(other_shape)
    assert "is not the handle of a hash table" in message(variable_as_table)
    assert "maps INT64 to INT64; expected INT64 to BYTES" in message(other_types)


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("STABLEHLO_COMPOSITE", {"decomposition_subgraph_index": 9}, "no such subgraph"),
        ("STABLEHLO_COMPOSITE", {"decomposition_subgraph_index": 1}, "is BOOL; expected FP32"),
        ("IF", {"then_subgraph_index": 1}, "has 1 inputs and 1 outputs; expected 0 and 1"),
    ],
)
def test_subgraphs_must_fit_their_callers(
    op: str, attributes: dict[str, Any], message: str
) -> None:
    m = Model()
    function(m, [Tensor("FP32")], lambda g, x: [x])
    m.output(m.op(op, m.input(True), **attributes))
    assert message in refusal(m)


def test_limits_stop_a_run_and_leave_the_model_usable(
    serve: Callable[..., Server], tmp_path: Path
) -> None:
    growing = Model()
    growing.output(*repeat(growing, growing, [growing.input([1])], growing.input(0), doubled))
    turning = Model()
    turning.output(
        *repeat(turning, turning, [turning.input([1])], turning.input(0), lambda g, x: [x])
    )

    # Calls itself as many times as its input says.
    deep = Model()
    count = deep.input(0)
    again, stop = deep.subgraph(), function(deep, [count], lambda g, n: [n])
    branches = {"then_subgraph_index": again.index, "else_subgraph_index": stop}
    for g, n in (deep, count), (again, again.op("SUB", again.input(dtype="INT32"), 1)):
        g.output(g.op("IF", g.op("GREATER", n, 0, dtype="BOOL"), n, dtype="INT32", **branches))

    models = {"growing": growing, "turning": turning, "deep": deep}
    server = serve(
        *(m.save(tmp_path / f"{name}.tflite") for name, m in models.items()),
        *("--max-loop-iterations", 100, "--max-run-memory", 1 << 20, "--max-subgraph-depth", 100),
    )
    for name, most, answer, too_many, message in [
        ("growing", [[1], 10], [1] * 1024, [[1], 30], "1048576"),
        ("turning", [[1], 100], [1], [[1], 101], "limit of 100 loop iterations"),
        ("deep", [99], 0, [100], "nest more than 100 deep"),
    ]:
        with pytest.raises(RequestError, match=f"^413: .*{message}"):
            server.infer(name, too_many)
        assert server.infer(name, most)[0].tolist() == answer


def test_a_sequence_keeps_its_variables(serve: Callable[..., Server], tmp_path: Path) -> None:
    m = Model()
    assign(initialiser(m), "total", [[100]])
    before = m.op("READ_VARIABLE", handle(m, "total"), dtype="INT32", output_shape=[1, 1])
    m.output(m.op("ADD", before, m.input([[0]])))
    assign(m, "total", m.outputs[0])
    server = serve(m.save(tmp_path / "sum.tflite"))

    def add(*rows: Any, **parameters: Any) -> list[int]:
        return server.infer("sum", [[[row] for row in rows]], **parameters)[0].ravel().tolist()

    assert add(1, 2, sequence_id=7, sequence_start=True) == [101, 103]
    assert add(1, 2) == [101, 102]
    assert add(5, sequence_id=8, sequence_start=True) == [105]
    assert add(4, sequence_id=7) == [107]


def test_a_loop_that_never_ends_on_zeros_does_not_hold_up_loading(
    serve: Callable[..., Server], tmp_path: Path
) -> None:
    m = Model()
    start = m.input(0)
    below = function(m, [start], lambda g, n: [g.op("LESS", n, 100, dtype="BOOL")])
    tripled = function(m, [start], lambda g, n: [g.op("MUL", n, 3)])
    m.output(m.op("WHILE", start, cond_subgraph_index=below, body_subgraph_index=tripled))
    server = serve(m.save(tmp_path / "triple.tflite"), "--max-loop-iterations", 2_000_000_000)
    assert server.infer("triple", {str(start.name): np.array(2, np.int32)})[0] == 162
