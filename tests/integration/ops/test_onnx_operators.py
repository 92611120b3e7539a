"""The operators that exist for ONNX, in each type. ONNX's node cases try their options."""

import numpy as np

from tests.integration.ops.single import applied
from tests.support import (
    Array,
    Case,
    Model,
    Quant,
    check,
    covers,
    random_tensor,
    refusal,
    request_error,
)
from tests.support.dtypes import NUMPY_TYPES

MOVING = "ONNX_FLATTEN ONNX_SLICE ONNX_GATHER_ELEMENTS ONNX_SCATTER_ELEMENTS ONNX_SCATTER_ND"


def one(op: str, x: Array, *constants, **options) -> Model:
    return applied(op, x, *constants, suffix=".json", **options)


def case(expected: Array, op: str, x: Array, *constants, **options) -> Case:
    return Case(one(op, x, *constants, dtype=expected.dtype, **options), expected=[expected])


@covers(MOVING, list(NUMPY_TYPES), oracle="NumPy")
def test_moving(rng: np.random.Generator) -> None:
    cases = []
    for dtype in NUMPY_TYPES:
        x, updates = (random_tensor(rng, shape, dtype) for shape in ([3, 4, 5], [3, 2, 5]))
        places = rng.permuted(np.broadcast_to(np.arange(4)[:, None], x.shape), axis=1)[:, :2] - 4
        scattered, replaced = x.copy(), x.copy()
        np.put_along_axis(scattered, places, updates, 1)
        replaced[[2, 0], [1, -1]] = updates[0]
        cases += [
            case(x.reshape(12, 5), "ONNX_FLATTEN", x, axis=-1),
            case(x[1:, :, :0:-2], "ONNX_SLICE", x, [9, 1], [0, 99], [-1, 0], [-2, 1]),
            case(np.take_along_axis(x, places, 1), "ONNX_GATHER_ELEMENTS", x, places, axis=1),
            case(scattered, "ONNX_SCATTER_ELEMENTS", x, places, updates, axis=1),
            case(replaced, "ONNX_SCATTER_ND", x, [[2, 1], [0, -1]], updates[0]),
        ]
    check(cases)


@covers("ONNX_EINSUM ONNX_CUM_PROD", "FP32 FP64 INT32 INT64", oracle="NumPy")
@covers("ONNX_LOG_CUM_SUM_EXP", "FP32 FP64", oracle="NumPy")
@covers("ONNX_RESIZE", "FP32 UINT8 INT8 INT32 INT64", oracle="NumPy")
def test_sums_products_and_resizing(rng: np.random.Generator) -> None:
    cases = []
    for dtype in "FP32", "FP64", "INT32", "INT64":
        x, y = (random_tensor(rng, shape, dtype, -3, 3) for shape in ([2, 3, 3], [1, 3, 4]))
        for equation in "...ij,...jk", "bii, cjk -> kb", "aij,bjk->":
            expected = np.asarray(np.einsum(equation, x.astype("f8"), y).astype(x.dtype))
            cases.append(case(expected, "ONNX_EINSUM", x, y, equation=equation))
        cases.append(case(np.cumprod(x, 1, x.dtype), "ONNX_CUM_PROD", x, 1))
        if x.dtype.kind == "f":
            cases.append(case(np.logaddexp.accumulate(x, 1), "ONNX_LOG_CUM_SUM_EXP", x, -2))
    for dtype in "FP32", "UINT8", "INT8", "INT32", "INT64":
        x = random_tensor(rng, [2, 3, 4], dtype)
        expected = x.repeat(2, 0).repeat(3, 1).repeat(2, 2)
        cases.append(case(expected, "ONNX_RESIZE", x, None, [2.0, 3.0, 2.0]))
    check(cases)


@covers("ONNX_QUANTIZE_LINEAR", "FP32", oracle="NumPy")
@covers("ONNX_DEQUANTIZE_LINEAR", "UINT8 INT8 UINT16 INT16 INT32", oracle="NumPy")
@covers("RELABEL", "UINT8 INT8 INT16", oracle="NumPy")
def test_quantisation(rng: np.random.Generator) -> None:
    cases, scales = [], np.float32([0.5, 0.001, 3])
    for dtype in "UINT8", "INT8", "UINT16", "INT16", "INT32":
        stored, zeros = random_tensor(rng, [2, 3], dtype), random_tensor(rng, [3], dtype)
        real = np.float32(stored.astype("i8") - zeros) * scales
        cases.append(case(real, "ONNX_DEQUANTIZE_LINEAR", stored, scales, zeros))
        if dtype != "INT32":
            cases.append(case(stored, "ONNX_QUANTIZE_LINEAR", real, scales, zeros))
        if dtype in ("UINT8", "INT8", "INT16"):
            cases.append(case(stored, "RELABEL", stored, x_quant=Quant(0.5, 0)))
    extremes, saturated = np.float32([np.inf, -1e30, 0.5, 1.5]), np.int8([127, -128, 0, 2])
    check([*cases, case(saturated, "ONNX_QUANTIZE_LINEAR", extremes, 1.0, np.int8(0))])


def test_refusals() -> None:
    x = np.zeros((2, 3), "f4")
    assert "out of range" in request_error(one("ONNX_GATHER_ELEMENTS", x, [[0, 2, 0]]))
    assert "reach outside" in refusal(one("ONNX_GATHER_ELEMENTS", x, [[0, 0, 0, 0]]))
    assert "a step is 0" in refusal(one("ONNX_SLICE", x, [0], [1], [0], [0]))
    assert "has size 2; expected 3" in refusal(one("ONNX_EINSUM", x, x, equation="ij,jk"))
    assert "expected sizes from 1" in refusal(one("ONNX_RESIZE", x, None, [1.0, -2.0]))
