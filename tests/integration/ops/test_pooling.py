"""Pooling, against LiteRT where it has the operator and the attributes, and else against NumPy."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest

from tests.support import (
    Array,
    Case,
    Model,
    Quant,
    check,
    covers,
    quantise,
    random_quant,
    random_tensor,
    refusal,
    request_error,
)

TYPES = "FP32 UINT8 INT8 INT16"
POOLS = [*itertools.product(["AVERAGE_POOL_2D", "MAX_POOL_2D"], TYPES.split())]
POOLS += [("L2_POOL_2D", "FP32")]


def window(
    height: int, width: int, stride_h: int = 1, stride_w: int = 1, padding: str = "VALID"
) -> dict[str, Any]:
    return {
        "filter_height": int(height),
        "filter_width": int(width),
        "stride_h": int(stride_h),
        "stride_w": int(stride_w),
        "padding": str(padding),
    }


def pooled(
    op: str,
    x: Array,
    quant: Quant | None = None,
    output_quant: Quant | None = None,
    suffix: str = ".tflite",
    **options: Any,
) -> Model:
    m = Model(suffix)
    m.output(m.op(op, m.input(x, quant), quant=output_quant, **options))
    return m


@covers("AVERAGE_POOL_2D MAX_POOL_2D", TYPES)
@covers("L2_POOL_2D", "FP32")
def test_pooling(rng: np.random.Generator) -> None:
    cases = []
    for (op, dtype), channels in itertools.product(POOLS, [1, 3, 16, 24, 37, 131]):
        padding = rng.choice(["SAME", "VALID"])
        height, width = rng.integers(1, 12, 2)
        most = [height, width] if padding == "VALID" else [13, 13]
        size = [2, 2] if min(most) > 1 and channels == 24 else rng.integers(1, most, endpoint=True)
        x = random_tensor(rng, [rng.integers(1, 3), height, width, channels], dtype)
        options = window(*size, *rng.integers(1, 4, 2), padding)
        activation = str(rng.choice(["NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1"]))
        quant = random_quant(rng, dtype, 8)
        m = pooled(op, x, quant, fused_activation_function=activation, **options)
        cases.append(Case(m, steps=0))
    check(cases)


def windows_along(
    size: int, kernel: int, stride: int, dilation: int, before: int, after: int, ceil_mode: bool
) -> Iterator[tuple[Array, int]]:
    """ONNX's rule. Gives each window's cells in the image, and how many more are padding."""
    room = size + before + after - (kernel - 1) * dilation - 1
    count = (-(-room // stride) if ceil_mode else room // stride) + 1
    for start in range(-before, min(count * stride - before, size), stride):
        cells = start + dilation * np.arange(kernel)
        yield cells[(cells >= 0) & (cells < size)], (cells < size + after).sum()


@covers("AVERAGE_POOL_2D MAX_POOL_2D", TYPES, "NumPy")
def test_pads_dilation_and_rescaling(rng: np.random.Generator) -> None:
    cases = []
    for (op, dtype), ceil_mode, _ in itertools.product(POOLS[:-1], [False, True], range(2)):
        x = random_tensor(rng, [2, *rng.integers(7, 12, 2), rng.integers(1, 40)], dtype)
        kernel, stride, dilation = rng.integers([[2], [1], [1]], [[5], [4], [3]], (3, 2))
        pads = rng.integers(0, 2, 4)
        options = window(*kernel, *stride) | {"pads": pads, "ceil_mode": ceil_mode}
        options |= {"dilation_h_factor": dilation[0], "dilation_w_factor": dilation[1]}
        if op == "AVERAGE_POOL_2D":
            options["count_include_pad"] = bool(rng.integers(2))
        quant, output_quant = random_quant(rng, dtype), random_quant(rng, dtype)
        real = (x.astype(float) - quant.zero_point) * quant.scale if quant else x.astype(float)

        def fold(
            rows: tuple[Array, int],
            columns: tuple[Array, int],
            real: Array = real,
            op: str = op,
            options: dict[str, Any] = options,
        ) -> Array:
            cells = real[:, rows[0]][:, :, columns[0]]
            if op == "MAX_POOL_2D":
                return cells.max((1, 2))
            if options["count_include_pad"]:
                return cells.sum((1, 2)) / (rows[1] * columns[1])
            return cells.mean((1, 2))

        down, along = (
            [
                *windows_along(
                    x.shape[1 + i], kernel[i], stride[i], dilation[i], *pads[i::2], ceil_mode
                )
            ]
            for i in range(2)
        )
        y = np.array([[fold(r, c) for c in along] for r in down]).transpose(2, 0, 1, 3)
        m = pooled(op, x, quant, output_quant, ".json", **options)
        cases.append(Case(m, expected=[quantise(y, dtype, output_quant)], exact_steps=1))
    check(cases)


def test_large_windows_and_half_precision(rng: np.random.Generator) -> None:
    cases = []
    for dtype, side in ("UINT8", 300), ("INT8", 300), ("INT16", 127), ("INT16", 300):
        limits = np.iinfo(dtype.lower())
        x = np.broadcast_to([limits.max, limits.min], [1, side, side, 2]).astype(limits.dtype)
        m = pooled("AVERAGE_POOL_2D", x, Quant(0.1), **window(side, side))
        cases.append(Case(m, expected=[x[:, :1, :1]], steps=0))
    x = random_tensor(rng, [1, 40, 40, 5], "FP16", 100, 200)  # The sums overflow FP16.
    real = x.astype(float).reshape(1, 1, 1, -1, 5)
    answers = [real.mean(3), real.max(3), np.sqrt((real**2).mean(3))]
    for op, y in zip(["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"], answers, strict=True):
        cases.append(Case(pooled(op, x, **window(40, 40)), expected=[y.astype("f2")]))
    check(cases)


@covers("MaxPoolingWithArgmax2D MaxUnpooling2D", "FP32", "NumPy")
def test_pooling_with_positions_and_back(rng: np.random.Generator) -> None:
    cases = []
    for padding, (down, along) in itertools.product(["SAME", "VALID"], [(2, 2), (3, 2), (1, 4)]):
        n, h, w, c = rng.integers(1, [3, 5, 5, 20])
        x = random_tensor(rng, [n, h * down, w * along, c]).round(1)  # With ties.
        cells = x.reshape(n, h, down, w, along, c).transpose(0, 1, 3, 5, 2, 4)
        flat = cells.reshape(n, h, w, c, -1)
        kept = np.where(np.arange(down * along) == flat.argmax(4)[..., None], flat, 0)
        restored = kept.reshape(cells.shape).transpose(0, 1, 4, 2, 5, 3).reshape(x.shape)
        m, options = Model(), window(down, along, down, along, padding)
        small = m.node("MaxPoolingWithArgmax2D", m.input(x), outputs=2, **options)
        m.output(*small, m.op("MaxUnpooling2D", *small, **options))
        positions = (flat.argmax(4) + 0.1).astype("f4")
        cases.append(Case(m, expected=[flat.max(4), positions, restored]))
    # Positions count the padding: the first 3x3 window starts one cell before the image.
    m = Model()
    x = m.input(np.array([4, 1, 2, 3], "f4").reshape(1, 2, 2, 1))
    m.output(m.node("MaxPoolingWithArgmax2D", x, outputs=2, **window(3, 3, 1, 1, "SAME"))[1])
    cases.append(Case(m, expected=[np.array([4.1, 3.1, 1.1, 0.1], "f4").reshape(1, 2, 2, 1)]))
    check(cases)


@pytest.mark.parametrize("position", [4, -1, np.nan])
def test_unpooling_refuses_a_position_outside_the_window(position: float) -> None:
    m, x = Model(), np.ones([1, 1, 1, 1], "f4")
    positions = m.input(x * position, name="where")
    m.output(m.op("MaxUnpooling2D", m.input(x), positions, **window(2, 2, 2, 2)))
    assert "'where' holds the position" in request_error(m)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ([4, 4, 1], window(2, 2), "expected rank 4"),
        ([1, 4, 4, 1], window(0, 2), "filter_height"),
        ([1, 4, 4, 1], window(2, 2, 1, 0), "stride_w"),
        ([1, 4, 4, 1], window(9, 2), "does not fit"),
    ],
)
def test_pooling_refusals(shape: list[int], options: dict[str, Any], message: str) -> None:
    assert message in refusal(pooled("MAX_POOL_2D", np.zeros(shape, "f4"), **options))
