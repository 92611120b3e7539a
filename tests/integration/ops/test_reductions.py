"""Reductions, searches, running sums and segments."""

import itertools
from typing import Any

import numpy as np
import pytest

from tests.integration.ops.single import applied
from tests.support import (
    Array,
    Case,
    Model,
    Quant,
    Tensor,
    check,
    covers,
    random_quant,
    random_shape,
    random_tensor,
    refusal,
    request_error,
)

QUANTISED = "UINT8 INT8 INT16"
COMMON = f"FP32 INT32 INT64 {QUANTISED}"
RARE = "UINT16 UINT32 UINT64 FP64"
NUMPY = {
    "SUM": np.sum,
    "MEAN": lambda x, **axes: np.trunc(x.mean(**axes)) if x.dtype.kind != "f" else x.mean(**axes),
    "REDUCE_PROD": np.prod,
    "REDUCE_MAX": np.max,
    "REDUCE_MIN": np.min,
    "REDUCE_L1": lambda x, **axes: np.abs(x).sum(**axes),
    "REDUCE_SUM_SQUARE": lambda x, **axes: (x * x).sum(**axes),
    "REDUCE_L2": lambda x, **axes: np.sqrt((x * x).sum(**axes)),
    "REDUCE_LOG_SUM": lambda x, **axes: np.log(x.sum(**axes)),
    "REDUCE_LOG_SUM_EXP": lambda x, **axes: np.log(np.exp(x).sum(**axes)),
}
BUILTINS = "SUM MEAN REDUCE_PROD REDUCE_MAX REDUCE_MIN"
SEGMENTS = {
    "UNSORTED_SEGMENT_SUM": np.add,
    "UNSORTED_SEGMENT_PROD": np.multiply,
    "UNSORTED_SEGMENT_MAX": np.maximum,
    "UNSORTED_SEGMENT_MIN": np.minimum,
}


def each(operators: str, types: str, times: int = 1) -> list[tuple[str, str]]:
    return [*itertools.product(operators.split(), types.split())] * times


def shape_with_a_long_axis(rng: np.random.Generator, rank: tuple[int, int] = (1, 4)) -> list[int]:
    shape = random_shape(rng, rank, high=4)
    shape[rng.integers(len(shape))] = int(rng.integers(5, 150))
    return shape


def random_axes(rng: np.random.Generator, rank: int) -> Array:
    """Some negative, and some twice."""
    return rng.integers(-rank, rank, rng.integers(1, rank + 1)).astype("i4")


@covers("SUM MEAN REDUCE_MAX REDUCE_MIN", COMMON)
@covers("REDUCE_PROD", "FP32 INT32 INT64 INT8 INT16")
@covers("REDUCE_ANY REDUCE_ALL", "BOOL")
def test_reductions(rng: np.random.Generator) -> None:
    cases = []
    for op, dtype in each(BUILTINS, COMMON, 3) + each("REDUCE_ANY REDUCE_ALL", "BOOL", 4):
        if (op, dtype) == ("REDUCE_PROD", "UINT8"):
            continue  # LiteRT refuses it.
        small = op in ("REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")
        shape = random_shape(rng, (1, 3), high=2) if small else shape_with_a_long_axis(rng, (1, 6))
        x = random_tensor(rng, shape, dtype)
        if op == "REDUCE_PROD" and dtype in ("INT32", "INT64"):
            x %= 9
        quant = random_quant(rng, dtype, 1)
        reach = {"SUM": 20, "MEAN": 1, "REDUCE_PROD": 1}.get(op)
        options = {"keep_dims": bool(rng.integers(2))}
        options["quant"] = random_quant(rng, dtype, reach) if reach else quant
        m = applied(op, x, random_axes(rng, x.ndim), x_quant=quant, **options)
        if op == "SUM" and dtype in ("INT8", "INT16"):
            # LiteRT's reference gives nonsense here, so the exact mode has no bits to match.
            cases.append(Case(m, kernels="optimised", exact_steps=1))
        else:
            cases.append(Case(m, atol=1e-4 if op == "SUM" else None))
    for dtype, keep_dims in itertools.product(["FP32", *QUANTISED.split()], [False, True]):
        x = random_tensor(rng, [2, 7, 7, 70], dtype)
        quants = {"x_quant": random_quant(rng, dtype), "quant": random_quant(rng, dtype, 2)}
        cases.append(Case(applied("MEAN", x, [1, 2], keep_dims=keep_dims, **quants)))
    for op in ["SUM", "REDUCE_PROD"]:
        cases.append(Case(applied(op, np.zeros([3, 0, 2], "f4"), [1])))
    cases.append(Case(applied("SUM", random_tensor(rng, [2, 3]), np.zeros(0, "i4"))))
    cases.append(Case(applied("SUM", random_tensor(rng, [2] * 8), [0, 2, 4, 7])))
    m = Model()
    m.output(m.op("SUM", m.input(random_tensor(rng, [3, 3])), m.input([0])))
    cases += [Case(m), Case(m, inputs=[random_tensor(rng, [3, 3]), [1]])]
    check(cases)


@covers(BUILTINS, RARE, "NumPy")
@covers("REDUCE_PROD", "UINT8", "NumPy")
@covers("REDUCE_MAX REDUCE_MIN", "BOOL", "NumPy")
@covers("REDUCE_L1 REDUCE_SUM_SQUARE", "FP32 FP64 INT32 INT64", "NumPy")
@covers("REDUCE_L2 REDUCE_LOG_SUM REDUCE_LOG_SUM_EXP", "FP32 FP64", "NumPy")
def test_reductions_that_litert_lacks(rng: np.random.Generator) -> None:
    cases = []
    for op, dtype in (
        each(BUILTINS, RARE)
        + each("REDUCE_PROD SUM MEAN", "UINT8")
        + each("REDUCE_MAX REDUCE_MIN", "BOOL")
        + each("REDUCE_L1 REDUCE_SUM_SQUARE", "FP32 FP64 INT32 INT64")
        + each("REDUCE_L2 REDUCE_LOG_SUM REDUCE_LOG_SUM_EXP", "FP32 FP64", 2)
    ):
        low = 0.1 if op == "REDUCE_LOG_SUM" else None
        x = random_tensor(rng, shape_with_a_long_axis(rng), dtype, low)
        axes, keep_dims = random_axes(rng, x.ndim), bool(rng.integers(2))
        wide = x.astype(float) if x.dtype.kind == "f" else x
        y = NUMPY[op](wide, axis=tuple(set(axes % x.ndim)), keepdims=keep_dims)
        m = applied(op, x, axes, suffix=".json", keep_dims=keep_dims)
        cases.append(Case(m, expected=[np.asarray(y).astype(x.dtype)]))
    x = np.array([[1000, 1000], [-np.inf, -np.inf], [-np.inf, 3]], "f4")
    m = applied("REDUCE_LOG_SUM_EXP", x, [1], suffix=".json")
    cases.append(Case(m, expected=[np.logaddexp(*x.T)]))
    check(cases)


def with_ties(rng: np.random.Generator, dtype: str) -> Array:
    x = random_tensor(rng, shape_with_a_long_axis(rng), dtype)
    return rng.choice(x.ravel()[:30], x.shape)


@covers("ARG_MAX ARG_MIN", "FP32 UINT8 INT8 INT32 BOOL")
@covers("TOPK_V2", COMMON)
def test_searches(rng: np.random.Generator) -> None:
    cases = []
    for op, dtype in each("ARG_MAX ARG_MIN", "FP32 UINT8 INT8 INT32 BOOL", 4):
        x, index = with_ties(rng, dtype), str(rng.choice(["INT32", "INT64"]))
        axis = rng.integers(-x.ndim, x.ndim, 1).astype(index.lower())
        quant = random_quant(rng, dtype)
        cases.append(Case(applied(op, x, axis, x_quant=quant, dtype=index, output_type=index)))
    x = random_tensor(rng, [1, 50, 50, 21])
    cases.append(Case(applied("ARG_MAX", x, [3], dtype="INT64", output_type="INT64")))
    for op, dtype in each("TOPK_V2", COMMON, 3):
        m, x, quant = Model(), with_ties(rng, dtype), random_quant(rng, dtype)
        k = np.int32(rng.integers(1, x.shape[-1] + 1))
        outputs = [Tensor(dtype, quant), str(rng.choice(["INT32", "INT16"]))]
        m.output(*m.node(op, m.input(x, quant), k, outputs=outputs))
        cases.append(Case(m, steps=0))
    check(cases)


@covers("ARG_MAX ARG_MIN", f"INT16 INT64 {RARE}", "NumPy")
@covers("TOPK_V2", RARE, "NumPy")
def test_searches_that_litert_lacks(rng: np.random.Generator) -> None:
    cases = []
    for op, dtype in each("ARG_MAX ARG_MIN", f"FP32 INT16 INT64 {RARE}", 2):
        x = with_ties(rng, dtype)
        axis, (last, keep) = int(rng.integers(x.ndim)), (rng.random(2) < 0.5).tolist()
        find = np.argmax if op == "ARG_MAX" else np.argmin
        y = find(np.flip(x, axis) if last else x, axis, keepdims=keep)
        options = {"select_last_index": last, "keep_dims": keep}
        m = applied(op, x, [axis], suffix=".json", dtype="INT64", **options)
        cases.append(Case(m, expected=[np.asarray(x.shape[axis] - 1 - y if last else y)]))
    for (op, dtype), largest in itertools.product(each("TOPK_V2", f"FP32 {RARE}"), [False, True]):
        m, x = Model(".json"), with_ties(rng, dtype)
        axis = int(rng.integers(x.ndim))
        k = int(rng.integers(1, x.shape[axis] + 1))
        order = np.argsort(x.astype(float) * (-1 if largest else 1), axis, kind="stable")
        order = order.take(range(k), axis)
        m.output(*m.node(op, m.input(x), k, outputs=[dtype, "INT64"], axis=axis, largest=largest))
        cases.append(Case(m, expected=[np.take_along_axis(x, order, axis), order]))
    check(cases)


def random_segments(rng: np.random.Generator, op: str, dtype: str) -> tuple[Any, ...]:
    """Data, ids and any count. Unsorted segments include skipped rows and an empty segment."""
    x = random_tensor(rng, random_shape(rng, (1, 4), high=4), dtype, -3, 3)
    if op == "SEGMENT_SUM":
        return x, np.cumsum([0, *rng.integers(0, 2, len(x) - 1)], dtype="i4")
    return x, rng.integers(-1, 4, x.shape[: rng.integers(1, x.ndim + 1)]).astype("i4"), [5]


@covers(["SEGMENT_SUM", *SEGMENTS], "FP32 INT32")
@covers("CUMSUM", "FP32 INT32 INT64")
def test_partial_totals(rng: np.random.Generator) -> None:
    cases = []
    for op, dtype in each(" ".join(["SEGMENT_SUM", *SEGMENTS]), "FP32 INT32", 2):
        m, (x, ids, *count) = Model(), random_segments(rng, op, dtype)
        m.output(m.op(op, m.input(x), m.input(ids), *count))
        cases.append(Case(m, atol=1e-5))
    for (op, dtype), flags in itertools.product(each("CUMSUM", "FP32 INT32 INT64"), range(4)):
        x = random_tensor(rng, shape_with_a_long_axis(rng), dtype)
        axis = np.int32(rng.integers(-x.ndim, x.ndim))
        m = applied(op, x, axis, exclusive=bool(flags & 1), reverse=bool(flags & 2))
        cases.append(Case(m, atol=1e-5))
    check(cases)


@covers(["SEGMENT_SUM", *SEGMENTS], "FP64 INT64", "NumPy")
@covers("CUMSUM", "FP64", "NumPy")
def test_wide_partial_totals(rng: np.random.Generator) -> None:
    x = random_tensor(rng, [3, 9, 2], "FP64")
    cases = [Case(applied("CUMSUM", x, 1), expected=[x.cumsum(1)])]
    for op, dtype in each(" ".join(["SEGMENT_SUM", *SEGMENTS]), "FP64 INT64"):
        x, ids, *count = random_segments(rng, op, dtype)
        fold, limits = (
            SEGMENTS.get(op, np.add),
            (np.finfo if dtype == "FP64" else np.iinfo)(x.dtype),
        )
        empty = {np.maximum: limits.min, np.minimum: limits.max}.get(fold, fold.identity)
        y = np.full([count[0][0] if count else ids[-1] + 1, *x.shape[ids.ndim :]], empty, x.dtype)
        fold.at(y, ids[ids >= 0], x[ids >= 0])
        cases.append(Case(applied(op, x, ids, *count), expected=[y]))
    check(cases)


@pytest.mark.parametrize(
    ("op", "operands", "message"),
    [
        ("SUM", [[2]], "axis 2 is outside rank 2"),
        ("MEAN", [[0.5]], "expected INT32 or INT64"),
        ("CUMSUM", [[0, 1]], "expected one value"),
        ("ARG_MAX", [[1]], "expected INT16 or INT32 or INT64"),
        ("SEGMENT_SUM", [[1, 0]], "expected sorted ids"),
        ("UNSORTED_SEGMENT_SUM", [[0, 1, 2], 3], "expected [2]"),
    ],
)
def test_refusals(op: str, operands: list[Any], message: str) -> None:
    assert message in refusal(applied(op, np.zeros([2, 3], "f4"), *operands, suffix=".json"))


def test_a_reduction_needs_a_single_scale() -> None:
    m = applied("MEAN", np.zeros([2, 3], "i1"), [1], x_quant=Quant([0.1, 0.2]))
    assert "'t0' has 2 scales" in refusal(m)


def test_operands_out_of_range_fail_the_request() -> None:
    m = Model()
    m.output(m.op("UNSORTED_SEGMENT_SUM", m.input([1.0, 2.0]), m.input([0, 3], name="ids"), [3]))
    assert "'ids' holds the id 3; expected one below 3" in request_error(m)
    m = Model()
    m.output(*m.node("TOPK_V2", m.input([1.0, 2.0]), m.input(3), outputs=["FP32", "INT32"]))
    assert "k is 3; expected 0 to 2" in request_error(m)
