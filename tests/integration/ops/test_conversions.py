"""Operators that change a tensor's type or quantisation."""

import numpy as np
import pytest
from numpy.random import Generator

from tests.support import (
    Case,
    Model,
    Quant,
    check,
    covers,
    numpy_type,
    random_quant,
    random_shape,
    random_tensor,
    refusal,
)
from tests.support.elementwise import INTEGERS, NUMBERS, QUANTISED, REALS, edge_values


@covers("QUANTIZE DEQUANTIZE", types=f"FP32 {QUANTISED}")
@covers("DEQUANTIZE", types="FP16 INT4")
def test_between_real_and_quantised(rng: Generator) -> None:
    m = Model()
    for dtype in QUANTISED.split():
        for shape in [333], random_shape(rng, (0, 5)):
            quant = random_quant(rng, dtype)
            real = m.input(random_tensor(rng, shape, "FP32", -7, 7))
            m.output(m.op("QUANTIZE", real, dtype=dtype, quant=quant))
            m.output(
                m.op("DEQUANTIZE", m.input(random_tensor(rng, shape, dtype), quant), dtype="FP32")
            )
        ties = m.input(np.arange(-40, 40, dtype="f4") / 4)
        m.output(m.op("QUANTIZE", ties, dtype=dtype, quant=Quant(0.5, 50 * (dtype != "INT16"))))
    for axis in range(3):
        shape = random_shape(rng, 3, 2, 12)
        quant = random_quant(rng, "INT8", channels=shape[axis], axis=axis)
        real = m.input(random_tensor(rng, shape, "FP32", -7, 7))
        m.output(m.op("QUANTIZE", real, dtype="INT8", quant=quant))
        m.output(
            m.op("DEQUANTIZE", m.input(random_tensor(rng, shape, "INT8"), quant), dtype="FP32")
        )
    half = random_tensor(rng, [77], "FP16")
    narrow = m.constant(random_tensor(rng, [4, 6], "INT4"), Quant(0.3), dtype="INT4")
    m.output(*(m.op("DEQUANTIZE", x, dtype="FP32") for x in (m.input(half), half, narrow)))
    check(Case(m, rtol=0, atol=0))


@covers("QUANTIZE", types=f"{QUANTISED} INT32")
def test_requantising(rng: Generator) -> None:
    m = Model()
    for source, targets in {
        "UINT8": "UINT8 INT8",
        "INT8": "UINT8 INT8",
        "INT16": "INT8 INT16 INT32",
        "INT32": "INT8 INT16",
    }.items():
        for target in targets.split() * 3:
            quant = random_quant(rng, source) or Quant(0.003)
            output = random_quant(rng, target) or Quant(1e-6)
            x = m.input(random_tensor(rng, [300], source), quant)
            m.output(m.op("QUANTIZE", x, dtype=target, quant=output))
    unsigned = m.input(np.arange(256, dtype="u1"), Quant(0.1, 130))
    signed = m.op("QUANTIZE", unsigned, dtype="INT8", quant=Quant(0.1, 2))
    m.output(signed, m.op("QUANTIZE", signed, dtype="UINT8", quant=unsigned.quant))
    check(Case(m))


@covers("QUANTIZE DEQUANTIZE", types="FP16 BF16 UINT16 INT32", oracle="NumPy")
def test_quantisation_that_litert_lacks(rng: Generator) -> None:
    m, expected = Model(".json"), []
    blocks = Quant([0.5, 0.25, 2.0], [3, 0, 9], block=100)
    for real_type in "FP16", "BF16", "FP32":
        for dtype, quant in ("UINT16", Quant(0.25, 700)), ("INT32", Quant(0.5)), ("UINT8", blocks):
            scales, zeros = (np.repeat(v, 300 // v.size) for v in (quant.scales, quant.zero_points))
            stored = random_tensor(rng, [300], dtype, 600 * (dtype == "UINT16"), None)
            stored = (stored % 100 + zeros).astype(stored.dtype)
            real = ((stored - zeros) * scales).astype(numpy_type(real_type))
            m.output(m.op("DEQUANTIZE", m.constant(stored, quant), dtype=real_type))
            expected.append(real)
            if not quant.block:  # Only constants have blocks.
                m.output(m.op("QUANTIZE", m.input(real), dtype=dtype, quant=quant))
                expected.append(stored)
    wild = m.input(np.array([np.nan, -np.inf, np.inf, 1e30], "f4"))
    for dtype in "INT8", "INT32":
        m.output(m.op("QUANTIZE", wild, dtype=dtype, quant=Quant(0.1)))
        limits = np.iinfo(numpy_type(dtype))
        expected.append(np.array([limits.min, limits.min, limits.max, limits.max], limits.dtype))
    check(Case(m, expected=expected, steps=0, rtol=0, atol=0))


@covers("FAKE_QUANT", types="FP32")
def test_fake_quant(rng: Generator) -> None:
    m = Model()
    x = m.input(random_tensor(rng, [400], "FP32", -6, 6))
    for low, high, bits in (-1.1, 3.3, 8), (0.5, 4.0, 4), (-5.0, -1.0, 16):
        m.output(m.op("FAKE_QUANT", x, min=low, max=high, num_bits=bits))
    check(Case(m))


CAST_TYPES = f"{NUMBERS} BOOL COMPLEX64"
LITERT_CAST_TYPES = "BOOL UINT8 INT8 UINT16 INT16 UINT32 INT32 INT64 FP16 BF16 FP32 FP64 COMPLEX64"


@covers("CAST", types=LITERT_CAST_TYPES)
def test_cast(rng: Generator) -> None:
    cases = []
    for source in LITERT_CAST_TYPES.split():
        m = Model()
        x = m.input(random_tensor(rng, [3, 100], source, 0, 100))
        m.output(*(m.op("CAST", x, dtype=target) for target in LITERT_CAST_TYPES.split()))
        cases.append(Case(m, rtol=0, atol=0, label=source))
    check(cases)


def saturated(value: float, limits: np.iinfo) -> int:
    return 0 if np.isnan(value) else int(min(max(value, limits.min), limits.max))


@covers("CAST", types=NUMBERS, oracle="NumPy")
@np.errstate(all="ignore")
def test_cast_of_edge_values(rng: Generator) -> None:
    cases = []
    for source in NUMBERS.split():
        m, expected = Model(".json"), []
        values = edge_values(rng, source)
        if source in REALS.split():
            values = np.append(
                values, np.array([300, -300, 2**31, 2**63, 1e30]).astype(values.dtype)
            )
        x = m.input(values)
        for target in CAST_TYPES.split():
            m.output(m.op("CAST", x, dtype=target))
            dtype = numpy_type(target)
            if source in REALS.split() and target in INTEGERS.split():
                reals = values.astype("f8").tolist()
                expected.append(np.array([saturated(v, np.iinfo(dtype)) for v in reals], dtype))
            else:
                expected.append(values.astype(dtype))
        cases.append(Case(m, expected=expected, rtol=0, atol=0, label=source))
    check(cases)


@covers("BITCAST", types=f"{NUMBERS} COMPLEX64")
def test_bitcast(rng: Generator) -> None:
    m = Model()
    for dtype in [*NUMBERS.split(), "COMPLEX64"]:
        values = random_tensor(rng, [3, 2], dtype)
        m.output(m.op("BITCAST", m.input(values), dtype="UINT8"))
        stored = values.view("u1").reshape([3, 2, -1] if values.itemsize > 1 else [3, 2])
        m.output(m.op("BITCAST", m.input(stored), dtype=dtype))
    check(Case(m, rtol=0, atol=0))


@covers("REAL IMAG COMPLEX_ABS", types="COMPLEX64")
def test_parts_of_complex_numbers(rng: Generator) -> None:
    m = Model()
    for reach in 1, 1e30, 1e-30:
        x = m.input(random_tensor(rng, [5, 33], "COMPLEX64", -reach, reach))
        m.output(*(m.op(op, x, dtype="FP32") for op in ("REAL", "IMAG", "COMPLEX_ABS")))
    check(Case(m, atol=0))


@covers("IS_NAN IS_INF", types=REALS, oracle="NumPy")
def test_finding_special_values(rng: Generator) -> None:
    m, expected = Model(".json"), []
    for dtype in REALS.split():
        x = m.input(edge_values(rng, dtype))
        values = x.example.astype("f8")
        for op, options, formula in [
            ("IS_NAN", {}, np.isnan),
            ("IS_INF", {}, np.isinf),
            ("IS_INF", {"detect_negative": 0}, np.isposinf),
            ("IS_INF", {"detect_positive": 0}, np.isneginf),
        ]:
            m.output(m.op(op, x, dtype="BOOL", **options))
            expected.append(formula(values))
    check(Case(m, expected=expected))


@covers("BUCKETIZE", types="INT32 INT64 FP32 FP64")
def test_bucketize(rng: Generator) -> None:
    m = Model()
    for dtype in "INT32", "INT64", "FP32", "FP64":
        x = m.input(random_tensor(rng, [300], dtype, -10, 10))
        for boundaries in [0.0], [-7.5, -2.0, -2.0, 0.1, 3.0, 9.0]:
            m.output(m.op("BUCKETIZE", x, dtype="INT32", boundaries=boundaries))
    check(Case(m))


@pytest.mark.parametrize(
    ("op", "source", "options", "message"),
    [
        ("QUANTIZE", "FP32", {"dtype": "INT8"}, "'y' has no scale"),
        ("QUANTIZE", "FP32", {"dtype": "INT8", "quant": Quant(0.0, 1)}, "'y' has"),
        ("DEQUANTIZE", "INT8", {"dtype": "FP32"}, "'x' has no scale"),
        ("CAST", "FP32", {"dtype": "BYTES"}, "'y' is BYTES"),
        ("BITCAST", "UINT8", {"dtype": "FP32"}, "expected its last axis to be 4"),
        ("BUCKETIZE", "FP32", {"dtype": "INT32", "boundaries": [2.0, 1.0]}, "1 after 2"),
        ("FAKE_QUANT", "FP32", {"min": 1.0, "max": 1.0, "num_bits": 8}, "expected a range"),
    ],
)
def test_refusals(op: str, source: str, options: dict, message: str) -> None:
    m = Model()
    m.output(m.op(op, m.input(shape=[3], dtype=source, name="x"), output_name="y", **options))
    assert message in refusal(m)
