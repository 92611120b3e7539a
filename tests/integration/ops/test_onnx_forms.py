"""Forms of the standard's operators that ONNX's node cases leave out, against ONNX Runtime."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from tests.integration.ops.single import applied
from tests.support import Array, Case, Model, Serve, check, covers, random_tensor, refusal
from tests.support.dtypes import NUMPY_TYPES
from tests.support.onnx_agreement import assert_all_agree
from tests.support.onnx_graphs import Graph


def one(op: str, x: Array, *constants: Any, opset: int = 20, outputs: int = 1, **how: Any) -> Graph:
    g = Graph(opset)
    return g.output(*g.ops(outputs, op, g.input(x), *constants, **how))


def named(graphs: list[Graph]) -> dict[str, Graph]:
    return {f"{g.proto.node[0].op_type}_{i}": g for i, g in enumerate(graphs)}


def test_products_and_reductions_in_other_types(rng: np.random.Generator, tmp_path: Path) -> None:
    graphs = []
    shapes = [([4], [4]), ([4], [2, 4, 3]), ([2, 3, 4], [4]), ([2, 1, 3, 4], [3, 4, 2])]
    for dtype in "FP64", "INT32", "INT64", "UINT32", "UINT64":
        for pair in shapes:
            graphs.append(one("MatMul", *(random_tensor(rng, x, dtype, 0, 9) for x in pair)))
    for op, dtype in itertools.product(["ReduceL2", "ReduceLogSum"], ["INT32", "INT64", "FP64"]):
        graphs.append(one(op, random_tensor(rng, [3, 4], dtype, 1, 99), [1]))
    graphs.append(one("Shrink", random_tensor(rng, [40], "INT16", -9, 9), lambd=2.0, bias=1.5))
    graphs.append(one("CumProd", random_tensor(rng, [5], "UINT64"), 0, opset=26))
    graphs.append(
        one(
            "Attention",
            *random_tensor(rng, [3, 1, 2, 5, 4], "FP64"),
            opset=23,
            is_causal=1,
            scale=0.25,
        )
    )
    graphs.append(one("Range", np.array(0.5), np.array(3.1), np.array(0.25)))
    assert_all_agree(named(graphs), tmp_path)


@covers("ONNX_POOL", "FP64", oracle="ONNX Runtime")
def test_max_pools_in_other_types(rng: np.random.Generator, tmp_path: Path) -> None:
    graphs = [
        one(
            "MaxPool",
            random_tensor(rng, [1, 2, *[5] * axes], dtype),
            outputs=outputs,
            kernel_shape=[2] * axes,
        )
        for dtype, axes, outputs in itertools.product(["FP64", "INT8", "UINT8"], [2, 3], [1, 2])
    ]
    assert_all_agree(named(graphs), tmp_path)


def test_norms(rng: np.random.Generator, tmp_path: Path) -> None:
    graphs = []
    # Every axis has one size, so a gain that is read along the wrong one has the right count.
    for dtype, axis, shape in itertools.product(
        ["FP16", "FP32", "FP64"], [-1, 1], [[3], [3, 3], [3, 1, 3], [1, 3, 3], [3, 3, 3], [3, 1]]
    ):
        x, gain, shift = (random_tensor(rng, s, dtype) for s in ([3, 3, 3], shape, shape))
        graphs.append(one("LayerNormalization", x, gain, shift, axis=axis))
        graphs.append(one("RMSNormalization", x, gain, axis=axis, opset=23))
    x = random_tensor(rng, [2, 3, 4, 5])
    gain, parts = random_tensor(rng, [5]), random_tensor(rng, [4, 3, 4, 5], "FP32", 0.5, 2)
    graphs += [
        one("LayerNormalization", np.float16(x), np.float16(gain), outputs=3),
        one("SimplifiedLayerNormalization", x, gain, outputs=2, opset=16),
        one("BatchNormalization", x, *parts, spatial=0, opset=7),
    ]
    for across, divides in itertools.product([0, 1], [0, 1]):
        how = {"across_channels": across, "normalize_variance": divides}
        graphs.append(one("MeanVarianceNormalization", x, opset=7, **how))
    assert_all_agree(named(graphs), tmp_path)


def with_sparse(indices: list[Any], is_initializer: bool) -> Graph:
    values = numpy_helper.from_array(np.float32([5, 7]), "sparse")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    g = Graph()
    if is_initializer:
        g.proto.sparse_initializer.append(sparse)
    constant = "sparse" if is_initializer else g.op("Constant", sparse_value=sparse)
    return g.output(g.op("Add", g.input(np.float32([1, 2, 3])), constant))


def test_sparse_constants(tmp_path: Path) -> None:
    forms = itertools.product([[1, 5], [[0, 2], [1, 0]]], [False, True])
    assert_all_agree(named([with_sparse(*form) for form in forms]), tmp_path)
    for message, indices in ("out of range", [[0, 1], [0, 3]]), ("indices for each", [1]):
        assert message in refusal(with_sparse(indices, True).save(tmp_path / "bad.onnx"))


def test_retired_operators(rng: np.random.Generator, tmp_path: Path) -> None:
    x = random_tensor(rng, [2, 3, 6, 7])
    graphs = [
        one("ImageScaler", x, scale=0.5, bias=[1.0, 2.0, 3.0], opset=7),
        one("Scale", x, scale=3.0, opset=7),
        one("Crop", x, border=[1, 2, 0, 1], opset=7),
        one("Crop", x, border=[1, 2, 0, 0], scale=[3, 4], opset=7),
        one("DynamicSlice", x, [1], [-1], [3], opset=9),
    ]
    for op in "Affine", "ScaledTanh", "ParametricSoftplus":
        graphs.append(one(op, x, alpha=0.5, beta=2.0, opset=7))
    assert_all_agree(named(graphs), tmp_path)


def test_integer_convolutions_of_volumes(rng: np.random.Generator, tmp_path: Path) -> None:
    graphs = []
    ways: list[dict[str, Any]] = [
        {},
        {"pads": [2, 0, 1, 1, 1, 0], "strides": [2, 1, 2], "dilations": [2, 1, 1]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 2, 1]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 2, 1]},
    ]
    for how, groups, zeros in itertools.product(ways, [1, 2], [[], [np.uint8(9), np.uint8(130)]]):
        x = random_tensor(rng, [2, 4, 6, 5, 4], "UINT8")
        weights = random_tensor(rng, [6, 4 // groups, 3, 2, 3], "UINT8")
        graphs.append(one("ConvInteger", x, weights, *zeros, group=groups, **how))
    assert_all_agree(named(graphs), tmp_path)


def test_patches_and_grids(rng: np.random.Generator, tmp_path: Path) -> None:
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 1]}
    x, weights, offsets, mask = (
        random_tensor(rng, shape)
        for shape in ([2, 4, 5, 6], [6, 2, 3, 2], [2, 24, 3, 5], [2, 12, 3, 5])
    )
    how = {"group": 2, "offset_group": 2, **window}
    graphs = [
        one("Col2Im", random_tensor(rng, [2, 18, 15]), [5, 6], [3, 2], **window),
        one("DeformConv", x, weights, 2 * offsets, random_tensor(rng, [6]), mask, **how),
        one("DeformConv", *map(np.float64, (x, weights, offsets)), **how),
        one(
            "MaxRoiPool",
            x,
            np.float32([[1, 0, 1, 9, 7], [0, 3, 2, 30, 3]]),
            pooled_shape=[2, 3],
            spatial_scale=0.5,
        ),
        one("AffineGrid", random_tensor(rng, [2, 2, 3]), [2, 1, 1, 4]),
        one("AffineGrid", random_tensor(rng, [2, 3, 4]), [2, 1, 2, 3, 4], align_corners=1),
    ]
    assert_all_agree(named(graphs), tmp_path)


def test_spectra_of_complex_signals(rng: np.random.Generator, tmp_path: Path) -> None:
    graphs = []
    for dtype, parts in ("FP32", 2), ("FP64", 1):
        x, window = random_tensor(rng, [2, 40, parts], dtype), random_tensor(rng, [16], dtype)
        graphs.append(one("STFT", x, 5, window, onesided=2 - parts))
    assert_all_agree(named(graphs), tmp_path)


@covers("DFT DETERMINANT", "FP32 FP64", oracle="NumPy")
def test_transforms_and_determinants(rng: np.random.Generator) -> None:
    def case(expected: Array, op: str, x: Array, *constants: Any, **how: Any) -> Case:
        if expected.dtype.kind == "c":
            expected = np.stack([expected.real, expected.imag], -1)
        model = applied(op, x, *constants, suffix=".json", **how)
        return Case(model, expected=[expected.astype(x.dtype)])

    cases = []
    for dtype, length in itertools.product(["FP32", "FP64"], [1, 2, 7, 16, 30, 1031]):
        x = random_tensor(rng, [2, 12, 3, 2], dtype)
        real = x[..., 0].astype("f8")
        z = real + 1j * x[..., 1]
        cases += [
            case(np.fft.fft(z, length, 1), "DFT", x, 1, length),
            case(np.fft.ifft(z, length, 2), "DFT", x, -2, length, inverse=1),
            case(np.fft.rfft(real, length, 1), "DFT", x[..., :1], 1, length, onesided=1),
            case(np.fft.irfft(z, length, 1)[..., None], "DFT", x, 1, length, inverse=1, onesided=1),
        ]
    for dtype, side in itertools.product(["FP32", "FP64"], [0, 1, 2, 7]):
        x = random_tensor(rng, [3, side, side], dtype)
        x[0, :, :1] = x[1, :1, :1] = 0
        cases.append(case(np.linalg.det(x.astype("f8")), "DETERMINANT", x))
    check(cases)


@covers("DISTINCT_ROWS", [name for name in NUMPY_TYPES if name != "COMPLEX64"], oracle="NumPy")
def test_distinct_rows(rng: np.random.Generator) -> None:
    cases = []
    for dtype in sorted(set(NUMPY_TYPES) - {"COMPLEX64"}):
        x = random_tensor(rng, [3], dtype)[rng.integers(0, 3, (20, 2))]
        rows = [tuple(row) for row in x.tolist()]
        for is_sorted, distinct in enumerate([list(dict.fromkeys(rows)), sorted(set(rows))]):
            m = Model(".json")
            m.output(*m.node("DISTINCT_ROWS", m.input(x), outputs=["INT64"] * 3, sorted=is_sorted))
            found = [
                map(rows.index, distinct),
                map(distinct.index, rows),
                map(rows.count, distinct),
            ]
            cases.append(Case(m, expected=[np.fromiter(y, np.int64) for y in found]))
    check(cases)


def test_random_choices_follow_their_chances(serve: Serve, tmp_path: Path) -> None:
    chances, count = np.float32([[0, 0.25, 0.75]]), 4000
    g = Graph()
    x = g.input(chances)
    g.output(g.op("Bernoulli", g.op("Expand", x, [count, 3])))
    g.output(g.op("Multinomial", g.op("Log", x), sample_size=count))
    flips, classes = serve(g.save(tmp_path / "m.onnx")).infer("m", g.feed)
    for shares in flips.mean(0), np.bincount(classes[0]) / count:
        assert shares[0] == 0
        assert np.abs(shares - chances).max() < 0.05  # Seven standard deviations.
