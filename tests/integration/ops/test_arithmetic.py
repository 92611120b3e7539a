"""Operators of two tensors: arithmetic, bits, comparisons and selection."""

import operator

import numpy as np
import pytest
from numpy.random import Generator

from tests.support import (
    Array,
    Case,
    Model,
    Quant,
    check,
    covers,
    numpy_type,
    quantise,
    random_quant,
    random_tensor,
    refusal,
    request_error,
    strings,
)
from tests.support.elementwise import (
    INTEGERS,
    NUMBERS,
    QUANTISED,
    REALS,
    broadcast_shapes,
    covers_table,
    edge_values,
    pairs,
)

FUSING = ("ADD", "SUB", "MUL", "DIV")
DIVIDING = ("DIV", "FLOOR_DIV", "FLOOR_MOD", "TRUNCATE_MOD")
ACTIVATIONS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")
ORDERINGS = "LESS LESS_EQUAL GREATER GREATER_EQUAL"
COMPARISONS = f"EQUAL NOT_EQUAL {ORDERINGS}"


def operand_shapes(rng: Generator) -> list:
    """Equal shapes, a scalar on each side, a channel vector and anything."""
    full = [2, 3, 5, int(rng.integers(1, 40))]
    return [(full, full), (full, []), ([1], full), (full, full[-1:]), broadcast_shapes(rng)]


def result_type(op: str, dtype: str) -> str:
    return "BOOL" if op in COMPARISONS.split() else dtype


PLAIN = {
    "ADD": "INT16 INT32 INT64 FP16 FP32",
    "SUB": "INT32 INT64 FP32",
    "MUL": "INT16 UINT32 INT32 INT64 FP16 FP32 COMPLEX64",
    "DIV POW SQUARED_DIFFERENCE": "INT32 FP32",
    "FLOOR_DIV": "INT8 INT16 INT32 FP32",
    "FLOOR_MOD": "INT8 INT16 INT32 INT64 FP32",
    "MAXIMUM MINIMUM": "UINT8 INT8 INT16 INT32 INT64 FP16 BF16 FP32",
    "ATAN2": REALS,
    "PRELU": "FP32",
    "BITWISE_XOR RIGHT_SHIFT": "UINT8 INT8 UINT16 INT16 UINT32 INT32",
    "LOGICAL_AND LOGICAL_OR": "BOOL",
    COMPARISONS: "INT32 INT64 FP16 FP32",
    f"EQUAL {ORDERINGS}": "INT16",  # LiteRT's NOT_EQUAL misreads INT16.
    "EQUAL NOT_EQUAL": "BOOL BYTES",
}


def plain_operands(rng: Generator, op: str, dtype: str, shapes: list) -> tuple:
    if dtype == "BYTES":  # LiteRT's Python binding garbles a string of rank 0.
        return tuple(strings(rng.choice(["", "a", "ab", "b"], shape or [1])) for shape in shapes)
    reach = 3 if op in ("POW", *COMPARISONS.split()) else 100
    low = 0 if dtype.startswith("U") else -reach
    a, b = (random_tensor(rng, shape, dtype, low, reach) for shape in shapes)
    if op == "POW":
        return (a, abs(b)) if dtype == "INT32" else (abs(a), b)
    if op == "RIGHT_SHIFT":
        return a, b % 8
    return a, np.where(b == 0, 7, b).astype(b.dtype) if op in DIVIDING else b


@covers_table(PLAIN)
def test_plain_types(rng: Generator) -> None:
    cases = []
    for op, dtype in pairs(PLAIN):
        m = Model()
        for shapes in operand_shapes(rng)[: 1 if op == "ATAN2" else None]:
            if op == "PRELU" and np.broadcast_shapes(*shapes) != tuple(shapes[0]):
                continue
            options = {}
            if op in FUSING and dtype in ("INT32", "INT64", "FP32"):
                options["fused_activation_function"] = str(rng.choice(ACTIVATIONS))
            a, b = map(m.input, plain_operands(rng, op, dtype, shapes))
            m.output(m.op(op, a, b, dtype=result_type(op, dtype), **options))
        cases.append(Case(m, label=f"{op} {dtype}"))
    check(cases)


RESCALED = {
    "ADD SUB MUL DIV PRELU MAXIMUM MINIMUM": QUANTISED,
    "SQUARED_DIFFERENCE": "INT8",
    f"EQUAL {ORDERINGS}": QUANTISED,
    "NOT_EQUAL": "UINT8 INT8",
}


def away_from_zero(stored: Array, quant: Quant) -> Array:
    most = np.iinfo(stored.dtype).max
    is_near = abs(stored.astype(int) - quant.zero_point) < most // 4
    return np.where(is_near | (stored == 0), most, stored).astype(stored.dtype)


@covers_table(RESCALED)
def test_quantised_types(rng: Generator) -> None:
    cases = []
    for op, dtype in pairs(RESCALED):
        m = Model()
        for shapes in operand_shapes(rng):
            if op == "PRELU" and np.broadcast_shapes(*shapes) != tuple(shapes[0]):
                continue
            types = [dtype, "INT8" if (op, dtype) == ("PRELU", "INT16") else dtype, dtype]
            quants = [random_quant(rng, kind, rng.choice([1, 4, 12])) for kind in types]
            if op in ("MAXIMUM", "MINIMUM"):
                quants = quants[:1] * 3
            a, b = (random_tensor(rng, shapes[i], types[i]) for i in range(2))
            if op == "DIV":  # LiteRT is undefined on a divisor of 0 and on a tiny quotient.
                quants = [random_quant(rng, dtype) for _ in range(3)]
                a, b = (away_from_zero(x, q) for x, q in zip((a, b), quants[:2], strict=True))
            options = {"dtype": "BOOL"} if op in COMPARISONS.split() else {"quant": quants[2]}
            if op in FUSING:
                options["fused_activation_function"] = str(rng.choice(ACTIVATIONS))
            m.output(m.op(op, m.input(a, quants[0]), m.input(b, quants[1]), **options))
        cases.append(Case(m, label=f"{op} {dtype}"))
    check(cases)


@covers("ADD SUB MUL", types="INT16")
def test_16_bit_fractions(rng: Generator) -> None:
    """Sums with scales that are powers of two, and products that narrow to 8 bits."""
    m = Model()
    a, b = (random_tensor(rng, [500], "INT16") for _ in range(2))
    fine, coarse = Quant(2**-15), Quant(2**-12)
    for op in ("ADD", "SUB"):
        for quants in (fine, coarse), (coarse, fine):
            for shifts in True, False:
                x, y = m.input(a, quants[0]), m.input(b, quants[1])
                m.output(m.op(op, x, y, quant=coarse, pot_scale_int16=shifts))
    x, y = m.input(a, fine), m.input(b, fine)
    m.output(m.op("MUL", x, y, dtype="UINT8", quant=Quant(2**-7, 128)))
    check(Case(m))


def test_quantised_results_that_litert_lacks(rng: Generator) -> None:
    """Small quotients, slopes of 16 bits and unsigned differences."""
    m, expected = Model(), []
    for op, dtype in (
        ("DIV", "INT8"),
        ("DIV", "INT16"),
        ("PRELU", "INT16"),
        ("SQUARED_DIFFERENCE", "UINT8"),
    ):
        quants = [random_quant(rng, dtype, reach, symmetric=True) for reach in (1, 8, 8)]
        stored = [random_tensor(rng, [2000], dtype), random_tensor(rng, [2000], dtype) | 1]
        m.output(m.op(op, *map(m.input, stored, quants), quant=quants[2]))
        real = REAL_FORMULAS[op](
            *((stored[i].astype(int) - quants[i].zero_point) * quants[i].scale for i in range(2))
        )
        expected.append(quantise(real, dtype, quants[2]))
    check(Case(m, expected=expected, exact_steps=1))


def test_16_bit_squared_difference(rng: Generator) -> None:
    """TFLite Micro rounds each input to twice the larger scale, so a result may move 3 steps."""
    m, quants = Model(), [Quant(1 / 32768), Quant(0.7 / 32768), Quant(3 / 32768)]
    a, b = (random_tensor(rng, [2000], "INT16") for _ in range(2))
    m.output(m.op("SQUARED_DIFFERENCE", *map(m.input, (a, b), quants), quant=quants[2]))
    expected = quantise((a * quants[0].scale - b * quants[1].scale) ** 2, "INT16", quants[2])
    check(Case(m, expected=[expected], steps=3, exact_steps=3))


def test_exact_sums_of_every_pair_of_bytes(rng: Generator) -> None:
    cases = []
    for dtype in "UINT8", "INT8":
        m, every = Model(), np.arange(256).astype(dtype.lower())
        for op in ["ADD", "SUB"] * 8:
            a, b = (m.input(x, random_quant(rng, dtype)) for x in (every, every[:, None]))
            m.output(m.op(op, a, b, quant=random_quant(rng, dtype, 6)))
        cases.append(Case(m))
    check(cases)


def test_quantised_results_saturate() -> None:
    m = Model()
    a = m.input(np.array([-128, -1, 0, 1, 127], "i1"), Quant(1.0))
    zeros = m.input(np.zeros(5, "i1"), Quant(1.0))
    m.output(m.op("ADD", a, a, quant=Quant(1e-5)), m.op("DIV", a, zeros))
    check(Case(m, expected=[np.array([-128, -128, 0, 127, 127], "i1")] * 2))


def truncated(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# On Python's integers, which the test then wraps.
INTEGER_FORMULAS = {
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
    "DIV": truncated,
    "FLOOR_DIV": operator.floordiv,
    "FLOOR_MOD": operator.mod,
    "TRUNCATE_MOD": lambda a, b: a - b * truncated(a, b),
    "POW": lambda a, b: pow(a, abs(b), 2**64) if b >= 0 or abs(a) == 1 else 0,
    "MAXIMUM": max,
    "MINIMUM": min,
    "SQUARED_DIFFERENCE": lambda a, b: (a - b) ** 2,
    "PRELU": lambda a, b: a if a >= 0 else a * b,
    "BITWISE_AND": operator.and_,
    "BITWISE_OR": operator.or_,
    "BITWISE_XOR": operator.xor,
    "LEFT_SHIFT": lambda a, b: a << min(max(b, 0), 64),
    "RIGHT_SHIFT": lambda a, b: a >> min(max(b, 0), 64),
}
REAL_FORMULAS = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": np.divide,
    "FLOOR_DIV": lambda a, b: np.floor(a / b),
    "FLOOR_MOD": np.mod,
    "TRUNCATE_MOD": np.fmod,
    "POW": np.power,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "SQUARED_DIFFERENCE": lambda a, b: (a - b) ** 2,
    "PRELU": lambda a, b: np.where(a >= 0, a, a * b),
    "ATAN2": np.arctan2,
}
PREDICATES = {
    "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "LOGICAL_XOR": np.logical_xor,
}
DEFINED = {
    " ".join(INTEGER_FORMULAS): INTEGERS,
    " ".join(REAL_FORMULAS): REALS,
    COMPARISONS: NUMBERS,
    "LOGICAL_XOR": "BOOL",
}


def defined_result(op: str, a: Array, b: Array) -> Array:
    if op in PREDICATES:
        return PREDICATES[op](a, b)
    if a.dtype.kind in "iu":
        results = np.frompyfunc(INTEGER_FORMULAS[op], 2, 1)(a.astype(object), b.astype(object))
        return (results % 2**64).astype(np.uint64).astype(a.dtype)
    working = np.promote_types(a.dtype, np.float32)
    return REAL_FORMULAS[op](a.astype(working), b.astype(working)).astype(a.dtype)


@covers_table(DEFINED, "NumPy")
@np.errstate(all="ignore")
def test_every_pair_of_edge_values(rng: Generator) -> None:
    cases = []
    for dtype in [*NUMBERS.split(), "BOOL"]:
        m, expected = Model(".json"), []
        values = edge_values(rng, dtype)
        a, b, divisor = m.input(values[:, None]), m.input(values), m.input(values[values != 0])
        for op in (op for op, kind in pairs(DEFINED) if kind == dtype):
            second = divisor if op in DIVIDING and dtype in INTEGERS.split() else b
            m.output(m.op(op, a, second, dtype=result_type(op, dtype)))
            expected.append(defined_result(op, a.example, second.example))
        cases.append(Case(m, expected=expected, label=dtype))
    check(cases)


def test_constant_powers(rng: Generator) -> None:
    m = Model()
    x = m.input(random_tensor(rng, [3, 37], "FP32", -5, 5))
    m.output(*(m.op("POW", x, np.full([1] * rank, rank, "f4")) for rank in range(5)))
    check(Case(m))


def test_broadcasting_across_blocks(rng: Generator) -> None:
    """Shapes up to rank 8 and far larger than a block, with elements of each size."""
    shapes = [
        ([2, 9, 11, 24], [2, 1, 1, 24]),
        ([1, 40, 40, 3], [3]),
        ([1, 40, 40, 3], [1, 40, 40, 1]),
        ([1, 1, 30, 1], [2, 7, 30, 17]),
        ([3, 5000], [3, 1]),
        ([3, 1], [5000]),
        ([9, 700], [700]),
        ([70, 1, 20], [1, 9, 1]),
        ([0, 3], [1, 3]),
        ([], []),
        *(broadcast_shapes(rng, rank=8, high=4) for _ in range(6)),
        *(broadcast_shapes(rng, rank=3, high=40) for _ in range(4)),
    ]
    cases = []
    for dtype in ("INT8", "INT16", "FP32", "INT64"):
        m, expected = Model(".json"), []
        for pair in shapes:
            a, b = (random_tensor(rng, shape, dtype) for shape in pair)
            m.output(m.op("SUB", m.input(a), m.input(b)))
            expected.append(a - b)
        cases.append(Case(m, expected=expected, label=dtype))
    check(cases)


def test_a_chain_of_large_images(rng: Generator) -> None:
    """These run band by band, in place and on several threads where they can."""
    m = Model()
    shape = [2, 72, 64, 12]
    x, skip = (m.input(random_tensor(rng, shape)) for _ in range(2))
    y = m.op("MUL", x, random_tensor(rng, [12]))
    y = m.op("ADD", skip, m.op("TANH", y))
    y = m.op("SUB", y, m.input(random_tensor(rng, [2, 72, 64, 1])))
    m.output(m.op("MUL", m.op("RELU", y), m.input(random_tensor(rng, [2, 1, 1, 12]))))
    check(Case(m))


@covers("ADD_N", types="FP32 INT32")
@covers("ADD_N", types=NUMBERS, oracle="NumPy")
def test_add_n(rng: Generator) -> None:
    cases = []
    for dtype in NUMBERS.split():
        m = Model()
        terms = [random_tensor(rng, [3, 101], dtype, 0, 20) for _ in range(rng.integers(2, 6))]
        m.output(m.op("ADD_N", *map(m.input, terms)))
        expected = None if dtype in ("FP32", "INT32") else [sum(terms).astype(numpy_type(dtype))]
        cases.append(Case(m, expected=expected))
    check(cases)


@covers("SELECT SELECT_V2", types=f"{NUMBERS} BOOL COMPLEX64 BYTES", oracle="NumPy")
@covers("SELECT SELECT_V2", types="BOOL UINT8 INT8 INT16 INT32 INT64 FP32")
def test_select(rng: Generator) -> None:
    cases = []
    for dtype in [*NUMBERS.split(), "BOOL", "COMPLEX64", "BYTES"]:
        m, expected = Model(), []
        full = [4, 3, 50]
        for op, shapes in [
            ("SELECT", [full] * 3),
            ("SELECT", [[4], full, full]),
            ("SELECT", [[], full, full]),
            ("SELECT_V2", [[4, 1, 50], full, []]),
            ("SELECT_V2", broadcast_shapes(rng, 3)),
        ]:
            condition = random_tensor(rng, shapes[0], "BOOL")
            a, b = (random_tensor(rng, shape, dtype) for shape in shapes[1:])
            m.output(m.op(op, *map(m.input, (condition, a, b)), dtype=dtype))
            if op == "SELECT" and condition.ndim == 1:
                condition = condition[:, None, None]
            expected.append(np.where(condition, a, b))
        cases.append(Case(m, expected=expected, label=dtype))
        if dtype in ("BOOL", "UINT8", "INT8", "INT16", "INT32", "INT64", "FP32"):
            cases.append(Case(m, label=dtype))
    check(cases)


@pytest.mark.parametrize("op", DIVIDING)
def test_an_integer_divisor_of_zero_fails_the_request(op: str) -> None:
    m = Model(".json")
    m.output(m.op(op, m.input([4, 5, 6]), m.input([1, 1, 1], name="divisor")))
    inputs = [np.array([4, 5, 6], "i4"), np.array([1, 0, 1], "i4")]
    assert "division by zero: element 1 of 'divisor'" in request_error(m, inputs)


FLOATS, BYTES = np.zeros(2, "f4"), np.zeros(2, "i1")


@pytest.mark.parametrize(
    ("op", "operands", "message"),
    [
        ("ADD", [(FLOATS,), (np.zeros(3, "f4"),)], "shapes [2] and [3] do not broadcast"),
        ("MUL", [(FLOATS,), (BYTES,)], "'t1' is INT8; expected FP32"),
        ("ADD", [(BYTES, Quant(0.5)), (BYTES,)], "'t1' has 0 scales"),
        ("SUB", [(BYTES, Quant([1, 2])), (BYTES, Quant(1))], "'t0' has 2 scales"),
        ("ADD_N", [(FLOATS,), (FLOATS[:1],)], "'t1' has shape [1]; expected [2]"),
        ("SELECT_V2", [(FLOATS,)] * 3, "'t0' is FP32; expected BOOL"),
    ],
)
def test_refusals(op: str, operands: list, message: str) -> None:
    m = Model()
    m.output(m.op(op, *(m.input(*operand) for operand in operands)))
    assert message in refusal(m)
