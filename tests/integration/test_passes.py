"""Each rewrite happens where it is safe, and only there. `check` compares on with off."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.integration.ops.layers import FORMATS, SUM_TOLERANCE, random_layer
from tests.support import BINARY, Case, Model, Quant, check, random_tensor, serve

UNIT = {"padding": "VALID", "stride_h": 1, "stride_w": 1}
SPATIAL_PADS = np.array([[0, 0], [1, 2], [0, 1], [0, 0]], np.int32)


def steps(model: Model, folder: Path) -> list[str]:
    path = model.save(folder / "model.tflite")
    command = [BINARY, "bench", path, "--profile", "--json", "--runs", "1"]
    report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return [step["op"] for step in report["profile"]]


def padded_and_clamped(rng: np.random.Generator, name: str, *, keeps_all: bool = False) -> Model:
    layer = random_layer(rng, FORMATS[name], [1, 6, 5, 4], [7, 3, 3, 4])
    m = layer.model
    padded = m.op("PAD", layer.x, SPATIAL_PADS)
    y = m.op("CONV_2D", padded, layer.weights, layer.bias, quant=layer.output_quant, **UNIT)
    m.output(m.op("RELU6", y), *([padded, y] if keeps_all else []))
    return m


def with_other_sign(rng: np.random.Generator, scale: float) -> Model:
    m = Model()
    x = m.input(random_tensor(rng, [1, 9], "UINT8"), Quant(scale, 131))
    signed = m.op("QUANTIZE", x, dtype="INT8", quant=Quant(0.5, 3))
    weights = m.constant(random_tensor(rng, [5, 9], "INT8", -127, 127), Quant(0.01))
    m.output(m.op("FULLY_CONNECTED", signed, weights, None, quant=Quant(2.0, -7)))
    return m


def test_neighbours_are_absorbed_only_where_nothing_is_lost(
    rng: np.random.Generator, tmp_path: Path
) -> None:
    expectations = [
        (padded_and_clamped(rng, "fp32"), ["CONV_2D"]),
        (padded_and_clamped(rng, "uint8"), ["CONV_2D"]),
        (padded_and_clamped(rng, "int8", keeps_all=True), ["PAD", "CONV_2D", "RELU6"]),
        (with_other_sign(rng, 0.5), ["FULLY_CONNECTED"]),
        (with_other_sign(rng, 0.25), ["QUANTIZE", "FULLY_CONNECTED"]),
    ]
    for model, expected in expectations:
        assert steps(model, tmp_path) == expected
    check(Case(model, atol=SUM_TOLERANCE) for model, _ in expectations)


def large_block(rng: np.random.Generator, name: str) -> Model:
    """Large enough to run depth first, and to be shared between threads."""
    layer = random_layer(rng, FORMATS[name], [1, 120, 120, 8], [64, 3, 3, 8])
    m = layer.model
    y = m.op("CONV_2D", layer.x, layer.weights, layer.bias, quant=layer.output_quant, **UNIT)
    weights = random_layer(rng, FORMATS[name], [1], [1, 3, 3, 64], axis=3).weights
    options = {**UNIT, "stride_h": 2, "stride_w": 2, "depth_multiplier": 1}
    m.output(m.op("DEPTHWISE_CONV_2D", y, m.constant(weights.data, weights.quant), None, **options))
    return m


@pytest.mark.concurrency
def test_bands_and_threads_change_no_bit(rng: np.random.Generator, tmp_path: Path) -> None:
    models = {f"m{i}": large_block(rng, name) for i, name in enumerate(["uint8", "int8", "fp32"])}
    assert steps(models["m0"], tmp_path) == ["CONV_2D+DEPTHWISE_CONV_2D"]
    paths = [model.save(tmp_path / f"{name}.tflite") for name, model in models.items()]
    inputs = {name: {m.inputs[0].name: m.inputs[0].example} for name, m in models.items()}
    with serve(*paths, "--threads", "1", "--disable-passes", "all") as server:
        alone = {name: server.infer(name, inputs[name])[0] for name in models}
    with serve(*paths, "--workers", "3", "--threads", "3") as server:
        for name in list(models) * 3:
            np.testing.assert_array_equal(server.infer(name, inputs[name])[0], alone[name])
