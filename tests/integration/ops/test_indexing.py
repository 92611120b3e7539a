"""Lookups, coordinates, generated tensors and random numbers."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest

from tests.support import (
    Array,
    Case,
    Model,
    Quant,
    RequestError,
    Sparsity,
    Tensor,
    check,
    covers,
    random_quant,
    random_shape,
    random_tensor,
    request_error,
    run_litert,
    serve,
    strings,
)
from tests.support.dtypes import NUMPY_TYPES

ALL_TYPES = list(NUMPY_TYPES)
PLAIN_TYPES = [dtype for dtype in ALL_TYPES if dtype != "BYTES"]
REAL_TYPES = [dtype for dtype in PLAIN_TYPES if dtype != "COMPLEX64"]


def node(op: str, *operands: Any, outputs: Any, **attributes: Any) -> Model:
    """A model of one node, whose inputs are the arrays among the operands."""
    m = Model()
    sent = [m.input(value) if isinstance(value, np.ndarray) else value for value in operands]
    m.output(*m.node(op, *sent, outputs=outputs, **attributes))
    return m


@covers("SHAPE RANK", ALL_TYPES, oracle="NumPy")
@covers("BROADCAST_ARGS", "INT32 INT64")
@covers("RANGE", "FP32 INT32 INT64")
def test_shapes_and_ranges(rng: np.random.Generator) -> None:
    cases = []
    for dtype in ALL_TYPES:
        x, kind = random_tensor(rng, random_shape(rng, (0, 5)), dtype), rng.choice(["i4", "i8"])
        shape = node("SHAPE", x, outputs=[kind], out_type=kind)
        cases.append(Case(shape, expected=[np.array(x.shape, kind)]))
        cases.append(Case(node("RANK", x, outputs=["INT32"]), expected=[x.ndim]))
    for kind in "i4", "i8":
        shapes = np.array([3, 1, 5, 1], kind), np.array([4, 1, 1], kind)
        cases.append(Case(node("BROADCAST_ARGS", *shapes, outputs=[kind])))
    for dtype in ["FP32", "INT32", "INT64"] * 4:
        start, limit = (random_tensor(rng, [], dtype, -99, 99) for _ in range(2))
        step = np.array(random_tensor(rng, [], dtype, 1, 9) * (1 if start <= limit else -1))
        cases.append(Case(node("RANGE", start, limit, step, outputs=[dtype]), rtol=0, atol=0))
    check(cases)


@covers("WHERE", "BOOL FP32 INT8 UINT8 INT32 UINT32 INT64")
@covers("WHERE", REAL_TYPES, oracle="NumPy")
@covers("UNIQUE", "FP32 INT8 UINT8 INT16 INT32 INT64")
@covers("UNIQUE", ALL_TYPES, oracle="NumPy")
def test_shapes_that_depend_on_data(rng: np.random.Generator) -> None:
    cases = []
    for dtype in REAL_TYPES:
        x = rng.integers(0, 2, random_shape(rng)).astype(NUMPY_TYPES[dtype])
        m = node("WHERE", x, outputs=["INT64"])
        cases += [Case(m, [given], [np.argwhere(given)]) for given in (x, np.zeros_like(x))]
        if dtype in ("BOOL", "FP32", "INT8", "UINT8", "INT32", "UINT32", "INT64"):
            cases.append(Case(m))
    for dtype in ALL_TYPES:
        x, kind = rng.choice(random_tensor(rng, [9], dtype), 30), rng.choice(["i4", "i8"])
        values = list(dict.fromkeys(x.tolist()))
        places = np.array([values.index(value) for value in x.tolist()], kind)
        m = node("UNIQUE", x, outputs=[dtype, kind], idx_out_type=kind)
        cases.append(Case(m, expected=[np.array(values, x.dtype), places]))
        if dtype in ("FP32", "INT8", "UINT8", "INT16", "INT32", "INT64"):
            cases.append(Case(m))
    cases.append(Case(node("UNIQUE", np.array([0, 1, -0.0], "f4"), outputs=["FP32", "INT32"])))
    check(cases)


@covers("SCATTER_ND", "FP32 BOOL UINT8 INT8 INT32 INT64")
def test_scatter_nd(rng: np.random.Generator) -> None:
    cases = []
    for dtype in ["FP32", "BOOL", "UINT8", "INT8", "INT32", "INT64"] * 3:
        shape, outer = random_shape(rng), random_shape(rng, (1, 2))
        depth = rng.integers(len(shape)) + 1
        indices = rng.integers(0, shape[:depth], [*outer, depth], np.int32)
        updates = random_tensor(rng, outer + shape[depth:], dtype)
        cases.append(Case(node("SCATTER_ND", indices, updates, shape, outputs=[dtype])))
    check(cases)


@covers("EMBEDDING_LOOKUP", "HYBRID INT4 INT8 UINT8")
@covers("EMBEDDING_LOOKUP_SPARSE", "FP32")
def test_embeddings(rng: np.random.Generator) -> None:
    cases = []
    for dtype, quant, output in [
        ("INT8", Quant(0.02), "FP32"),
        ("UINT8", Quant(0.02), "FP32"),
        ("INT8", Quant(0.02), "FP16"),
        ("INT8", random_quant(rng, "INT8", channels=9), "FP32"),
        ("INT4", random_quant(rng, "INT4", channels=9), "FP32"),
        ("INT4", Quant(rng.integers(1, 99, 18) / 64, block=32), "FP32"),
        ("INT8", Quant(0.02), "INT8"),
        ("UINT8", Quant(0.02), "UINT8"),
    ]:
        m = Model()
        table = m.constant(random_tensor(rng, [9, 64], dtype), quant, dtype=dtype)
        ids = m.input(random_tensor(rng, [5], "INT32", 0, 8))
        m.output(m.op("EMBEDDING_LOOKUP", ids, table, dtype=output))
        cases.append(Case(m))
    for combiner in ["SUM", "MEAN", "SQRTN"] * 2:
        shape = random_shape(rng, (2, 3), low=2)
        places = np.argwhere(np.arange(np.prod(shape)).reshape(shape) % 5 < 3).astype("i4")
        ids = random_tensor(rng, [len(places)], "INT32", 0, 8)
        weights, table = random_tensor(rng, ids.shape, low=0.5), random_tensor(rng, [9, 2, 5])
        operands = ids, places, np.array(shape, "i4"), weights, table
        m = node("EMBEDDING_LOOKUP_SPARSE", *operands, outputs=["FP32"], combiner=combiner)
        cases.append(Case(m))
    check(cases)


@covers("HASHTABLE_LOOKUP", "FP32 INT32 UINT8 BYTES")
@covers("HASHTABLE_LOOKUP", ALL_TYPES, oracle="NumPy")
def test_hashtable_lookup(rng: np.random.Generator) -> None:
    cases = []
    keys = np.array([-900, -3, 0, 4, 5, 800], "i4")
    for dtype in ALL_TYPES:
        values = random_tensor(rng, [6] if dtype == "BYTES" else [6, 3], dtype)
        queries = rng.permutation(np.array([*keys, -901, 1, 801], "i4"))
        hits = np.isin(queries, keys)
        found = np.full([9, *values.shape[1:]], b"" if dtype == "BYTES" else 0, values.dtype)
        found[hits] = values[np.searchsorted(keys, queries[hits])]
        m = node("HASHTABLE_LOOKUP", queries, keys, values, outputs=[dtype, "UINT8"])
        cases.append(Case(m, expected=[found, hits.astype("u1")]))
        if dtype in ("FP32", "INT32", "UINT8", "BYTES"):
            cases.append(Case(m))
    check(cases)


@covers("LSH_PROJECTION", PLAIN_TYPES)
def test_lsh_projection(rng: np.random.Generator) -> None:
    # The hash has a path for keys of up to 7, 16, 32 and 64 bytes, and one for longer ones.
    rows = [("UINT8", n) for n in (1, 3, 4, 12, 13, 28, 29, 60, 61, 124, 125, 300)]
    cases = []
    for dtype, width in rows + [(dtype, 3) for dtype in PLAIN_TYPES]:
        x = random_tensor(rng, [5, width], dtype)
        seeds, weights = random_tensor(rng, [3, 12]), [random_tensor(rng, [5])] * rng.integers(2)
        kind = str(rng.choice(["SPARSE", "DENSE"]))
        m = node("LSH_PROJECTION", seeds, x, *weights, outputs=["INT32"], type=kind)
        # LiteRT's Python side lacks some types, but the operator only ever sees bytes.
        twin = node("LSH_PROJECTION", seeds, x.view("u1"), *weights, outputs=["INT32"], type=kind)
        cases.append(Case(m, expected=run_litert(twin)) if dtype == "BF16" else Case(m))
    check(cases)


def skip_gram(text: str, **attributes: Any) -> Model:
    return node("SKIP_GRAM", strings([text]), outputs=["BYTES"], **attributes)


@covers("SKIP_GRAM", "BYTES")
def test_skip_gram() -> None:
    cases = [
        Case(skip_gram(text, ngram_size=size, max_skip_size=skip, include_all_ngrams=all_sizes))
        for text in ("the quick\tbrown  fox \n jumps over ", "two words")
        for size, skip, all_sizes in [(1, 0, False), (2, 0, True), (3, 2, False), (3, 1, True)]
    ]
    check([*cases, Case(skip_gram(" a b c", ngram_size=2), expected=[["a b", "b c"]])])


def test_skip_gram_stops_before_it_explodes() -> None:
    m = skip_gram("word " * 200, ngram_size=40, max_skip_size=200)
    assert "limit" in request_error(m, status=413)


def random_nodes(rng: np.random.Generator, **seeds: Any) -> list[Model]:
    logits, count = random_tensor(rng, [3, 50], low=-3, high=3), np.array(21, "i4")
    logits[1, ::2] = -np.inf
    return [
        node("RANDOM_UNIFORM", np.array([5, 7], "i4"), outputs=["FP32"], **seeds),
        node("RANDOM_STANDARD_NORMAL", np.array([6, 7], "i4"), outputs=["FP32"], **seeds),
        node("MULTINOMIAL", logits, count, outputs=["INT32"], **seeds),
        node("MULTINOMIAL", logits, count, outputs=["INT64"], **seeds),
    ]


@covers("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL", "INT32")
@covers("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL", "INT64", oracle="NumPy")
@covers("MULTINOMIAL", "FP32")
def test_seeded_random_numbers_are_litert_s_in_every_request(rng: np.random.Generator) -> None:
    seeds = {"seed": int(rng.integers(1 << 62)), "seed2": -5}
    models = random_nodes(rng, **seeds)
    cases = [Case(m) for m in models * 2]
    for m in models[:2]:
        wide = node(m.nodes[0].op, m.inputs[0].example.astype("i8"), outputs=["FP32"], **seeds)
        cases.append(Case(wide, expected=run_litert(m)))
    check(cases)


def test_random_numbers_with_no_seed_differ(rng: np.random.Generator, tmp_path: Path) -> None:
    with serve(random_nodes(rng)[1].save(tmp_path / "noise.tflite")) as server:
        first, second = (server.infer("noise", [np.array([200, 200], "i4")])[0] for _ in range(2))
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.05
    assert abs(first.mean()) < 0.05
    assert abs(first.std() - 1) < 0.05


@covers("DENSIFY", "FP32 FP16 INT8")
def test_densify(rng: np.random.Generator) -> None:
    cases = []
    for dtype in "FP32", "FP16", "INT8":
        m = Model()
        dense = random_tensor(rng, [6, 8], dtype) * random_tensor(rng, [6, 8], "BOOL")
        sparse = m.constant(dense, sparsity=Sparsity("ds"))
        m.output(m.input([0]), *m.node("DENSIFY", sparse, outputs=[Tensor(dtype, shape=[6, 8])]))
        cases.append(Case(m))
    check(cases)


def test_bad_indices_fail_the_request(tmp_path: Path) -> None:
    x, ones = np.zeros((3, 2), "f4"), np.ones(2, "f4")

    def ids(*values: Any) -> Array:
        return np.array(values, "i4")

    def bags(rows: Any, places: Any) -> Model:
        return node(
            "EMBEDDING_LOOKUP_SPARSE",
            *(rows, places, [2, 2], ones, x),
            outputs=["FP32"],
            combiner="MEAN",
        )

    def model(op: str, *operands: Any, **attributes: Any) -> Model:
        return node(op, *operands, outputs=["FP32"], **attributes)

    bad = [
        (model("GATHER", x, ids(0, 3)), "index 3, element 1 of 't1', is out of range; expected 0"),
        (model("GATHER", x, ids(-1)), "index -1"),
        (model("GATHER", x, np.array([1 << 32], "i8")), "index 4294967296"),
        (model("GATHER_ND", x, ids([0, 2])), "index 2"),
        (model("EMBEDDING_LOOKUP", ids(3), x), "expected 0 to 2"),
        (model("SCATTER_ND", ids([0], [4]), ones, [4]), "index 4"),
        (model("SPARSE_TO_DENSE", ids(1, -1), [4], ones, 0.0), "index -1"),
        (bags(ids(0, 3), ids([0, 0], [1, 0])), "index 3"),
        (bags(ids(0, 1), ids([0, 0], [2, 0])), "index 2"),
        (bags(ids(0, 1), ids([1, 0], [0, 0])), "out of order"),
        (model("REVERSE_SEQUENCE", x, ids(0, 3, 1), seq_dim=1), "length 3; expected 0 to 2"),
        (model("RANGE", *(np.array(v, "f4") for v in (0, 1, 0))), "does not reach"),
        (model("RANGE", *(np.array(v, "f4") for v in (0, np.nan, 1))), "does not reach"),
        (model("FILL", ids(2, -2), 1.0), "negative dimension"),
    ]
    paths = [m.save(tmp_path / f"m{i}.tflite") for i, (m, _) in enumerate(bad)]
    with serve(*paths) as server:
        for path, (m, message) in zip(paths, bad, strict=True):
            with pytest.raises(RequestError, match=f"^400: .*{message}"):
                server.infer(path.stem, [tensor.example for tensor in m.inputs])
