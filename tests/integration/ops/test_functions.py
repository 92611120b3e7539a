"""Operators of one tensor that keep its type: mathematics and activations."""

import math

import numpy as np
import pytest
from numpy.random import Generator

from tests.support import (
    Array,
    Case,
    Model,
    Quant,
    check,
    numpy_type,
    quantise,
    random_quant,
    random_shape,
    random_tensor,
    refusal,
)
from tests.support.elementwise import (
    INTEGERS,
    NUMBERS,
    QUANTISED,
    REALS,
    SIGNED,
    covers_table,
    edge_values,
    pairs,
)

RELUS = "RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1"
POSITIVE = ("SQRT", "RSQRT", "LOG")


def litert_options(rng: Generator, op: str) -> dict:
    if op == "LEAKY_RELU":
        return {"alpha": float(rng.uniform(-0.5, 1.5))}
    return {"approximate": bool(rng.integers(2))} if op == "GELU" else {}


PLAIN = {
    f"{RELUS} LEAKY_RELU HARD_SWISH ELU SQUARE SQRT RSQRT CEIL EXP LOG": "FP32",
    "ABS": "INT16 INT32 FP32",
    "NEG": f"{SIGNED} FP16 BF16 FP32",
    "SIGN": "INT32 FP32 FP64",
    "FLOOR ROUND TANH LOGISTIC": "FP16 BF16 FP32",
    "SIN COS GELU": "FP16 FP32",
    "LOGICAL_NOT": "BOOL",
}


@covers_table(PLAIN)
def test_plain_types(rng: Generator) -> None:
    cases = []
    for op, dtype in pairs(PLAIN):
        m = Model()
        for shape in [300], random_shape(rng, (0, 5)), random_shape(rng):
            x = random_tensor(rng, shape, dtype, 0.01 if op in POSITIVE else -8, 8)
            m.output(m.op(op, m.input(x), **litert_options(rng, op)))
        cases.append(Case(m, label=f"{op} {dtype}"))
    check(cases)


RESCALED = {
    "RELU RELU6 LEAKY_RELU TANH LOGISTIC GELU": QUANTISED,
    "RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH": "UINT8 INT8",
    "ABS NEG SQRT RSQRT EXP LOG": "INT8 INT16",
    "ELU": "INT8",
}
FIXED_OUTPUTS = {
    ("LOGISTIC", "UINT8"): Quant(2**-8, 0),
    ("LOGISTIC", "INT8"): Quant(2**-8, -128),
    ("LOGISTIC", "INT16"): Quant(2**-15),
    ("TANH", "UINT8"): Quant(2**-7, 128),
    ("TANH", "INT8"): Quant(2**-7, 0),
    ("TANH", "INT16"): Quant(2**-15),
}


def stored_values(rng: Generator, dtype: str) -> Array:
    """All that 8 bits hold; for 16, the ends, the middle and a sample."""
    if dtype != "INT16":
        return np.arange(256).astype(numpy_type(dtype))
    edges = np.array([-32768, -32767, -1, 0, 1, 32767], "i2")
    return np.concatenate([edges, random_tensor(rng, [3000], dtype)])


@covers_table(RESCALED)
def test_quantised_types(rng: Generator) -> None:
    cases = []
    for op, dtype in pairs(RESCALED):
        m = Model()
        quants = [random_quant(rng, dtype, reach) for reach in (0.5, 2, 4, 12, 30)]
        for quant in quants + [Quant(2**-12), Quant(2**-11)] * (dtype == "INT16"):
            x = stored_values(rng, dtype)
            if op in ("SQRT", "RSQRT"):  # LiteRT fails the run on the rest.
                x = x[x >= quant.zero_point]
            output = FIXED_OUTPUTS.get((op, dtype)) or random_quant(rng, dtype, rng.uniform(1, 8))
            if op.startswith("RELU") and quant is quants[2]:
                output = quant
            m.output(m.op(op, m.input(x, quant), quant=output, **litert_options(rng, op)))
        cases.append(Case(m, steps=0, label=f"{op} {dtype}"))
    check(cases)


def logistic(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


erf = np.vectorize(math.erf)
ATTRIBUTES = {
    "CLIP": {"min": -2.0, "max": 3.0},
    "LEAKY_RELU": {"alpha": 0.3},
    "ELU": {"alpha": 0.7},
    "CELU": {"alpha": 1.5},
    "SWISH": {"alpha": 1.702},
    "HARD_SIGMOID": {"beta": 0.4},
    "THRESHOLDED_RELU": {"alpha": 0.5},
    "SHRINK": {"bias": 0.25, "lambd": 1.0},
}
FORMULAS = {
    "ABS": np.abs,
    "NEG": np.negative,
    "SIGN": lambda x: (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype),
    "SQUARE": np.square,
    "BITWISE_NOT": np.invert,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "ROUND": np.rint,
    "SQRT": np.sqrt,
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "RECIPROCAL": np.reciprocal,
    "LOG": np.log,
    "EXP": np.exp,
    "ERF": erf,
    "LOGISTIC": logistic,
    "TANH": np.tanh,
    "SIN": np.sin,
    "COS": np.cos,
    "TAN": np.tan,
    "ASIN": np.arcsin,
    "ACOS": np.arccos,
    "ATAN": np.arctan,
    "EXPM1": np.expm1,
    "LOG1P": np.log1p,
    "SINH": np.sinh,
    "COSH": np.cosh,
    "ASINH": np.arcsinh,
    "ACOSH": np.arccosh,
    "ATANH": np.arctanh,
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "RELU_N1_TO_1": lambda x: np.clip(x, -1, 1),
    "RELU_0_TO_1": lambda x: np.clip(x, 0, 1),
    "CLIP": lambda x: np.clip(x, -2, 3),
    "LEAKY_RELU": lambda x: np.where(x < 0, 0.3 * x, x),
    "THRESHOLDED_RELU": lambda x: np.where(x > 0.5, x, 0),
    "SHRINK": lambda x: np.select([x < -1, x > 1], [x + 0.25, x - 0.25]),
    "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "GELU": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "ELU": lambda x: np.where(x < 0, 0.7 * np.expm1(x), x),
    "SELU": lambda x: 1.0507010221481323 * np.where(x < 0, 1.6732631921768188 * np.expm1(x), x),
    "CELU": lambda x: np.where(x < 0, 1.5 * np.expm1(x / 1.5), x),
    "HARD_SIGMOID": lambda x: np.clip(0.2 * x + 0.4, 0, 1),
    "SWISH": lambda x: x * logistic(1.702 * x),
    "SOFTPLUS": lambda x: np.logaddexp(x, 0),
    "SOFTSIGN": lambda x: x / (1 + abs(x)),
    "MISH": lambda x: x * np.tanh(np.logaddexp(x, 0)),
}
MATHS = "SQRT RSQRT RECIPROCAL LOG EXP ERF SIN COS TAN ASIN ACOS ATAN SINH COSH ASINH ACOSH ATANH"
MATHS += " EXPM1 LOG1P"
ACTIVATIONS = "HARD_SWISH GELU ELU SELU CELU HARD_SIGMOID SWISH SOFTPLUS SOFTSIGN MISH"
DEFINED = {
    f"ABS SIGN SQUARE CLIP {RELUS}": NUMBERS,
    "NEG": f"{SIGNED} {REALS}",
    "BITWISE_NOT": INTEGERS,
    f"{MATHS} LOGISTIC TANH FLOOR CEIL ROUND LEAKY_RELU THRESHOLDED_RELU SHRINK": REALS,
    ACTIVATIONS: REALS,
}


@covers_table(DEFINED, "NumPy")
@np.errstate(all="ignore")
def test_edge_values(rng: Generator) -> None:
    cases = []
    for dtype in NUMBERS.split():
        m, expected = Model(".json"), []
        values = edge_values(rng, dtype)
        x, working = m.input(values), values.astype("f8") if dtype in REALS.split() else values
        for op in (op for op, kind in pairs(DEFINED) if kind == dtype):
            m.output(m.op(op, x, **ATTRIBUTES.get(op, {})))
            expected.append(FORMULAS[op](working).astype(values.dtype))
        cases.append(Case(m, expected=expected, label=dtype))
    check(cases)


SAMPLED = {f"{MATHS} {ACTIVATIONS} SQUARE CLIP": QUANTISED}
# Where each is smooth enough for a straight line to join two of the 513 knots of 16 bits.
DOMAINS = dict.fromkeys(["ASIN", "ACOS", "ATANH", "TAN"], (-0.6, 0.6)) | dict.fromkeys(
    [*POSITIVE, "RECIPROCAL", "ACOSH", "LOG1P"], (1.5, 2)
)


@covers_table(SAMPLED, "NumPy")
def test_quantised_forms_follow_the_real_function(rng: Generator) -> None:
    cases = []
    for dtype in QUANTISED.split():
        m, expected = Model(".json"), []
        for op in (op for op, kind in pairs(SAMPLED) if kind == dtype):
            low, high = DOMAINS.get(op, (-2, 2))
            quant, output = random_quant(rng, dtype, 2 * high), random_quant(rng, dtype, 16)
            if dtype == "INT16":  # LiteRT's knots drift by an input step, and slopes reach e^2.
                output = Quant(16 * quant.scale)
            x = quantise(rng.uniform(low, high, 200), dtype, quant)
            m.output(m.op(op, m.input(x, quant), quant=output, **ATTRIBUTES.get(op, {})))
            real = (x.astype("f8") - quant.zero_point) * quant.scale
            expected.append(quantise(FORMULAS[op](real), dtype, output))
        # Knots are rounded, then interpolated and rounded again.
        steps = 2 if dtype == "INT16" else 1
        cases.append(Case(m, expected=expected, steps=steps, exact_steps=steps, label=dtype))
    check(cases)


@pytest.mark.parametrize(
    ("op", "dtype", "quant", "output", "message"),
    [
        ("LOGISTIC", "INT8", Quant(0.1), Quant(0.01), "'y' has scale 0.01; expected 1/256"),
        ("TANH", "INT16", Quant(0.1), Quant(0.01), "'y' has scale 0.01; expected 1/32768"),
        ("TANH", "INT16", Quant(0.1, 3), Quant(2**-15), "'x' has zero point 3; expected 0"),
        ("EXP", "INT8", None, Quant(0.1), "'x' has 0 scales"),
        ("SQRT", "INT32", None, None, "SQRT on INT32"),
    ],
)
def test_refusals(
    op: str, dtype: str, quant: Quant | None, output: Quant | None, message: str
) -> None:
    m = Model()
    x = m.input(shape=[4], dtype=dtype, quant=quant, name="x")
    m.output(m.op(op, x, quant=output, output_name="y"))
    assert message in refusal(m)
