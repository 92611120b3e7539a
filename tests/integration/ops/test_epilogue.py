"""A layer's residual and activation give what NumPy does, and the separate operators' bits."""

import json
import math
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.integration.ops.layers import FORMATS, SUM_TOLERANCE, random_layer
from tests.support import BINARY, Array, Case, Model, Tensor, check, random_tensor, refusal, serve

FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "NONE": lambda x: x,
    "RELU": lambda x: np.maximum(x, 0),
    "GELU": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "GELU_TANH": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "SILU": lambda x: x / (1 + np.exp(-x)),
    "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
}
OPERATORS = {"GELU_TANH": ("GELU", {"approximate": True}), "SILU": ("SWISH", {})}

# The shapes of x and of the weights, which between them reach each way of computing a layer.
LAYERS = {
    "one row": ([1, 40], [70, 40]),
    "split by columns": ([23, 33], [131, 33]),
    "split by rows": ([500, 64], [49, 64]),
    "pointwise": ([2, 9, 7, 12], [21, 1, 1, 12]),
    "direct": ([2, 40, 37, 3], [19, 3, 3, 3]),
    "winograd": ([2, 14, 13, 32], [40, 3, 3, 32]),
    "grouped": ([2, 6, 5, 8], [18, 3, 3, 4]),
    "depthwise": ([2, 6, 5, 19], [19, 3, 3, 1]),
}


def product(x: Array, weights: Array) -> Array:
    if weights.ndim == 2:
        return x.astype("f8") @ weights.T
    size, groups = weights.shape[1], x.shape[3] // weights.shape[3]
    padded = np.pad(x.astype("f8"), [(0, 0), *[(size // 2, size // 2)] * 2, (0, 0)])
    windows = np.split(sliding_window_view(padded, (size, size), (1, 2)), groups, 3)
    pairs = zip(windows, np.split(weights, groups), strict=True)
    return np.concatenate([np.einsum("nyxchw,ohwc->nyxo", a, b) for a, b in pairs], 3)


def layer_of(m: Model, x: Tensor, weights: Tensor, *rest: Any, **options: Any) -> Tensor:
    if len(weights.shape) == 2:
        return m.op("FULLY_CONNECTED", x, weights, *rest, **options)
    return m.op("CONV_2D", x, weights, *rest, **{"padding": "SAME", **options})


def report(*arguments: str | Path) -> Any:
    return json.loads(subprocess.check_output([BINARY, *arguments, "--json"]))


def profile(path: Path) -> list[dict[str, Any]]:
    return report("bench", path, "--profile", "--runs", "1")["profile"]


def test_against_numpy(rng: np.random.Generator) -> None:
    cases = []
    for label, shapes in LAYERS.items():
        for name, function in FUNCTIONS.items():
            layer = random_layer(rng, FORMATS["fp32"], *shapes, suffix=".json")
            m, plain = layer.model, product(layer.x.example, layer.weights.data) + layer.bias.data
            residual = m.input(random_tensor(rng, plain.shape))
            for rest in [layer.bias, residual], [layer.bias]:
                m.output(layer_of(m, layer.x, layer.weights, *rest, fused_activation_function=name))
            expected = [np.float32(function(y)) for y in (plain + residual.example, plain)]
            cases.append(Case(m, expected=expected, label=f"{label} {name}", atol=SUM_TOLERANCE))
    check(cases)


@pytest.mark.parametrize("tier", [{}, {"TENSORD_CPU": "c"}], ids=["best", "portable"])
@pytest.mark.parametrize("form", ["fp32", "dynamic per channel", "dynamic, 7-bit weights"])
def test_same_bits_as_separate_operators(
    rng: np.random.Generator, tmp_path: Path, form: str, tier: dict
) -> None:
    models = {}
    for index, (x_shape, weight_shape) in enumerate(LAYERS.values()):
        layer = random_layer(rng, FORMATS[form], x_shape, weight_shape, suffix=".json")
        m, operands = layer.model, (layer.x, layer.weights, layer.bias)
        residual = m.input(random_tensor(rng, [*x_shape[:-1], weight_shape[0]]))
        total = m.op("ADD", plain := layer_of(m, *operands), residual)
        m.output(plain, total)  # So that no pass fuses them.
        m.output(layer_of(m, *operands), layer_of(m, *operands, residual))
        for name in list(FUNCTIONS)[1:]:
            op, options = OPERATORS.get(name, (name, {}))
            m.output(m.op(op, total, **options))
            m.output(layer_of(m, *operands, residual, fused_activation_function=name))
        models[m.save(tmp_path / f"m{index}.json")] = m
    with serve(*models, env=tier) as server:
        for path, m in models.items():
            y = server.infer(path.stem, [x.example for x in m.inputs])
            for separate, fused in [
                (y[0], y[2]),
                (y[1], y[3]),
                *zip(y[4::2], y[5::2], strict=True),
            ]:
                assert fused.tobytes() == separate.tobytes(), path.stem


def test_winograd_takes_a_residual(rng: np.random.Generator, tmp_path: Path) -> None:
    layer = random_layer(rng, FORMATS["fp32"], *LAYERS["winograd"], suffix=".json")
    m = layer.model
    m.output(layer_of(m, layer.x, layer.weights, None, m.input(shape=[2, 14, 13, 40])))
    assert profile(m.save(tmp_path / "m.json"))[0]["kernel"].startswith("winograd")


def chained(rng: np.random.Generator, kind: str) -> Model:
    """Two layers whose tensors are large enough for them to run band by band."""
    m = Model(".json")
    x = m.input(random_tensor(rng, [2, 120, 120, 8]))
    first, second = (m.constant(random_tensor(rng, [8, 3, 3, 8]) / 8) for _ in range(2))
    between = layer_of(m, x, first, None, x, fused_activation_function="SILU")
    operands = (between, second, None, x) if kind == "input" else (x, second, None, between)
    # These pads give an output of the input's size, whose rows are not in their own windows.
    strided = {"padding": "VALID", "stride_h": 2, "pads": [60, 1, 61, 1]}
    m.output(layer_of(m, *operands, **(strided if kind == "strided" else {})))
    return m


@pytest.mark.concurrency
def test_bands_and_threads_change_no_bit(rng: np.random.Generator, tmp_path: Path) -> None:
    models = {kind: chained(rng, kind) for kind in ("input", "residual", "strided")}
    paths = [m.save(tmp_path / f"{kind}.json") for kind, m in models.items()]
    assert [len(profile(path)) for path in paths] == [1, 1, 2]
    inputs = {kind: [m.inputs[0].example] for kind, m in models.items()}
    with serve(*paths, "--threads", "1", "--disable-passes", "all") as server:
        alone = {kind: server.infer(kind, inputs[kind])[0] for kind in models}
    with serve(*paths, "--workers", "3", "--threads", "3") as server:
        for kind in list(models) * 2:
            np.testing.assert_array_equal(server.infer(kind, inputs[kind])[0], alone[kind])


@pytest.mark.parametrize(
    ("x_shape", "weight_shape"), [([1, 6], [6, 6]), ([1, 2, 2, 6], [6, 1, 1, 6])]
)
def test_rows_stay_apart_only_if_the_residuals_do(
    rng: np.random.Generator, tmp_path: Path, x_shape: Sequence[int], weight_shape: Sequence[int]
) -> None:
    weights, rows = random_tensor(rng, weight_shape), random_tensor(rng, [5, *x_shape[1:]])
    residuals = {
        "own": (lambda m, x: m.op("NEG", x), -rows),
        "running": (lambda m, x: m.op("CUMSUM", x, np.int32(0)), rows.cumsum(0)),
    }
    for name, (make, added) in residuals.items():
        m = Model(".json")
        x = m.input(shape=[-1, *x_shape[1:]])
        m.output(layer_of(m, x, m.constant(weights), None, make(m, x)))
        path = m.save(tmp_path / f"{name}.json")
        assert report("inspect", path)["signatures"][0]["takes_rows"] == (name == "own")
        with serve(path, "--max-batch", "4") as server:
            (y,) = server.infer(name, [rows])
        np.testing.assert_allclose(y, product(rows, weights) + added, atol=SUM_TOLERANCE)


def test_no_pass_loses_the_epilogue(rng: np.random.Generator) -> None:
    cases = []
    for shapes in LAYERS["one row"], LAYERS["pointwise"]:
        for name, has_residual in ("NONE", True), ("GELU", False):
            layer = random_layer(rng, FORMATS["fp32"], *shapes, suffix=".json")
            m, plain = layer.model, product(layer.x.example, layer.weights.data) + layer.bias.data
            rest = [m.input(random_tensor(rng, plain.shape))] if has_residual else []
            y = layer_of(
                m, layer.x, layer.weights, layer.bias, *rest, fused_activation_function=name
            )
            factors, terms = random_tensor(rng, [2, plain.shape[-1]])
            m.output(m.op("RELU", m.op("ADD", m.op("MUL", y, factors), terms)))
            result = FUNCTIONS[name](plain + sum(x.example for x in rest)) * factors + terms
            cases.append(Case(m, expected=[np.float32(result.clip(0))], atol=SUM_TOLERANCE))
    check(cases)


@pytest.mark.parametrize("last", list(FUNCTIONS)[1:])
def test_the_pass_fuses_and_free_sizes_still_broadcast(
    rng: np.random.Generator, tmp_path: Path, last: str
) -> None:
    first, second = random_tensor(rng, [2, 6, 6])
    m = Model(".json")
    x, residual = m.input(shape=[-1, -1, 6]), m.input(shape=[-1, -1, 6])
    hidden = m.op("GELU", layer_of(m, x, m.constant(first), keep_num_dims=True))
    y = m.op("ADD", residual, layer_of(m, hidden, m.constant(second), keep_num_dims=True))
    op, options = OPERATORS.get(last, (last, {}))
    m.output(m.op(op, y, **options))
    path = m.save(tmp_path / "m.json")
    assert [step["kernel"] for step in profile(path)] == ["gemm-f32"] * 2
    with serve(path) as server:
        for sizes in [(2, 3), (2, 3)], [(2, 3), (1, 3)], [(2, 1), (2, 3)], [(1, 3), (2, 1)]:
            a, b = (random_tensor(rng, [*size, 6]) for size in sizes)
            expected = FUNCTIONS[last](product(FUNCTIONS["GELU"](product(a, first)), second) + b)
            np.testing.assert_allclose(server.infer("m", [a, b])[0], expected, atol=SUM_TOLERANCE)


def test_the_pass_fuses_into_convolutions_but_for_a_broadcast(
    rng: np.random.Generator, tmp_path: Path
) -> None:
    m, unit = Model(), {"padding": "SAME", "stride_h": 1, "stride_w": 1}
    x = m.input(random_tensor(rng, [1, 9, 8, 16]))

    def layer(op: str, x: Tensor, *shape: int) -> Tensor:
        return m.op(op, x, random_tensor(rng, shape) / 4, random_tensor(rng, [16]), **unit)

    y = m.op("ADD", x, layer("DEPTHWISE_CONV_2D", x, 1, 3, 3, 16))
    y = m.op("ADD", layer("CONV_2D", m.op("HARD_SWISH", y), 16, 3, 3, 16), x)
    pooled = m.op("MAX_POOL_2D", x, filter_height=9, filter_width=8, **{**unit, "padding": "VALID"})
    m.output(m.op("ADD", layer("CONV_2D", m.op("RELU", y), 16, 1, 1, 16), pooled))
    steps = [step["op"] for step in profile(m.save(tmp_path / "m.tflite"))]
    assert sorted(steps) == ["ADD", "CONV_2D", "CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D"]
    check(Case(m, atol=SUM_TOLERANCE))


def test_refusals(rng: np.random.Generator) -> None:
    def refused(form: str, *rest: Array, **options: Any) -> str:
        layer = random_layer(rng, FORMATS[form], [2, 4], [3, 4], suffix=".json")
        m, quant = layer.model, layer.output_quant
        m.output(layer_of(m, layer.x, layer.weights, layer.bias, *rest, quant=quant, **options))
        return refusal(m)

    assert "broadcast" in refused("fp32", np.zeros([2, 2], "f4"))
    assert "expected FP32" in refused("fp32", np.zeros([2, 3], "i4"))
    assert "needs floats" in refused("int8", np.zeros([2, 3], "f4"))
    assert "needs floats" in refused("int8", fused_activation_function="GELU")
