"""Resizing: TFLite's modes against LiteRT, ONNX's against ONNX Runtime, and area against NumPy."""

import itertools
from typing import Any

import numpy as np
import onnx
import onnxruntime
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
)

TYPES = "FP32 UINT8 INT8 INT16"
COPIED_TYPES = "BOOL UINT16 UINT32 INT32 UINT64 INT64 FP16 BF16 FP64 COMPLEX64 BYTES"
ONNX_MODES = {
    "RESIZE_NEAREST_NEIGHBOR": "nearest",
    "RESIZE_BILINEAR": "linear",
    "RESIZE_BICUBIC": "cubic",
}
COORDINATES = "asymmetric half_pixel half_pixel_symmetric pytorch_half_pixel align_corners"


def resized(
    op: str,
    x: Array,
    size: Any,
    quant: Quant | None = None,
    suffix: str = ".tflite",
    **options: Any,
) -> Model:
    m = Model(suffix)
    m.output(m.op(op, m.input(x, quant), *([] if size is None else [np.int32(size)]), **options))
    return m


def random_image(rng: np.random.Generator, dtype: str) -> Array:
    shape = [rng.integers(1, 3), *rng.integers(1, 14, 2), rng.choice([1, 3, 4, 21, 32])]
    return random_tensor(rng, shape, dtype)


@covers("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", TYPES)
def test_against_litert(rng: np.random.Generator) -> None:
    cases = []
    for op, dtype, mode, grow in itertools.product(
        ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"], TYPES.split(), range(4), [False, True]
    ):
        if op == "RESIZE_BILINEAR" and mode == 3:
            continue
        x = random_image(rng, dtype)
        size = np.multiply(x.shape[1:3], 2) if grow else rng.integers(1, 20, 2)
        options = {"align_corners": bool(mode & 1), "half_pixel_centers": bool(mode & 2)}
        m = resized(op, x, size, random_quant(rng, dtype), **options)
        cases.append(Case(m, steps=int(op == "RESIZE_BILINEAR")))
    m = Model()
    m.output(m.op("RESIZE_BILINEAR", m.input(random_image(rng, "FP32")), m.input([5, 9])))
    check([*cases, Case(m)])


def onnx_resize(x: Array, size: Any, scales: list[float] | None, **attributes: Any) -> Array:
    given = np.float32([1, 1, *scales]) if scales else np.int64([len(x), x.shape[3], *size])
    inputs = ["x", "", "given"] if scales else ["x", "", "", "given"]
    x_info, y_info = (onnx.helper.make_tensor_value_info(name, 1, None) for name in "xy")
    node = onnx.helper.make_node("Resize", inputs, ["y"], **attributes)
    constants = [onnx.numpy_helper.from_array(given, "given")]
    graph = onnx.helper.make_graph([node], "resize", [x_info], [y_info], constants)
    opsets = [onnx.helper.make_opsetid("", 19)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {"x": x.transpose(0, 3, 1, 2).astype("f4")})[0].transpose(0, 2, 3, 1)


@covers("RESIZE_BICUBIC", TYPES, "ONNX Runtime")
@covers("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", "FP32", "ONNX Runtime")
def test_against_onnx_runtime(rng: np.random.Generator) -> None:
    cases = []
    for op, coordinates, variant in itertools.product(ONNX_MODES, COORDINATES.split(), range(4)):
        options = {"coordinate_transformation_mode": coordinates}
        dtype = TYPES.split()[variant] if op == "RESIZE_BICUBIC" else "FP32"
        if op == "RESIZE_NEAREST_NEIGHBOR":
            options["nearest_mode"] = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"][
                variant
            ]
        elif coordinates == "half_pixel":
            options |= {"antialias": variant % 2, "exclude_outside": variant % 2}
        if op == "RESIZE_BICUBIC":
            options["cubic_coeff_a"] = float(rng.choice([-0.5, -0.75]))
        x = random_tensor(
            rng, [2, *rng.integers(4, 14, 2), 3], dtype, *([-99, 99] if dtype == "INT16" else [])
        )
        # ONNX Runtime may skip an axis whose size stays the same, whatever its scale.
        factors = rng.uniform(1.3, 1.9, 2) ** rng.choice([-1, 1], 2)
        scales = factors.astype("f4").tolist() if rng.integers(2) else None
        size = None if scales else rng.integers(2, 20, 2)
        y = onnx_resize(x, size, scales, mode=ONNX_MODES[op], **options)
        quant = None if dtype == "FP32" else Quant(1.0)
        m = resized(
            op, x, size, quant, ".json", **options, **({"scales": scales} if scales else {})
        )
        cases.append(Case(m, expected=[quantise(y, dtype, quant)], atol=1e-5, exact_steps=1))
    check(cases)


def coverage(source: int, target: int) -> Array:
    """How much of each output pixel each input pixel makes up."""
    return np.eye(source).repeat(target, 0).reshape(target, source, source).mean(1)


def whole_pixels(source: int, target: int) -> Array:
    """How often Arm Compute Library counts each input pixel in each output pixel."""
    counts = np.zeros([target, source])
    radius = -(-source // (2 * target))
    for i in range(target):
        centre = ((2 * i + 1) * source - target) // (2 * target)
        for pixel in range(max(centre - radius, -1), min(centre + radius, source) + 1):
            counts[i, np.clip(pixel, 0, source - 1)] += 1
    return counts


@covers("RESIZE_AREA", TYPES, "NumPy")
@covers("RESIZE_NEAREST_NEIGHBOR", COPIED_TYPES, "NumPy")
def test_against_numpy(rng: np.random.Generator) -> None:
    cases = []
    for dtype, weigh, _ in itertools.product(TYPES.split(), [coverage, whole_pixels], range(3)):
        x, size = random_image(rng, dtype), rng.integers(1, 10, 2)
        down, along = map(weigh, x.shape[1:3], size)
        y = np.einsum("yh,xw,nhwc->nyxc", down, along, x.astype(float))
        y /= np.outer(down.sum(1), along.sum(1))[..., None]
        whole, quant = weigh is whole_pixels, None if dtype == "FP32" else Quant(1.0)
        m = resized("RESIZE_AREA", x, size, quant, ".json", whole_pixels=whole)
        y = quantise(np.trunc(y) if whole and quant else y, dtype, quant)
        cases.append(Case(m, expected=[y], steps=int(not whole), exact_steps=int(not whole)))
    for dtype in COPIED_TYPES.split():
        x = random_tensor(rng, [2, 3, 4, 2], dtype)
        m = resized("RESIZE_NEAREST_NEIGHBOR", x, [6, 2])
        cases.append(Case(m, expected=[x.repeat(2, 1)[:, :, ::2]]))
    check(cases)


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        ([0, 4], {}, "expected sizes from 1"),
        ([1, 2**31 - 1], {}, "expected sizes from 1"),
        ([4, 4, 4], {}, "expected [2]"),
        (None, {}, "expected a size"),
        ([4, 4], {"scales": [1e-9, 2.0]}, "does not take 2 pixels to 4"),
        ([4, 4], {"align_corners": True, "half_pixel_centers": True}, "at most one"),
    ],
)
def test_refusals(size: Any, options: dict[str, Any], message: str) -> None:
    x = np.zeros([1, 2, 2, 1], "f4")
    assert message in refusal(resized("RESIZE_BILINEAR", x, size, None, ".json", **options))
