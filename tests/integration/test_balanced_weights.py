"""Winograd's inner product is as exact as a plain sum, or is not used."""

import json
import os
import platform
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

from tests.support import BINARY, Array, Model, Serve, Server

TWINS = BINARY.parent / "tests/cpus/tensord_twins"
ON_AVX512 = {"TENSORD_CPU": "avx512vnni"}
BALANCED = "gemm-f32-balanced"

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has this kernel")
on_both = pytest.mark.parametrize("program", [TWINS, BINARY], ids=["twin", "this"])
in_both_layouts = pytest.mark.parametrize("operator", ["FULLY_CONNECTED", "BATCH_MATMUL"])


def save(path: Path, weights: Array, operator: str = "FULLY_CONNECTED") -> Path:
    m = Model(".json")
    x = m.input(np.zeros([1, weights.shape[1]], "f4"), free_axes=[0])
    m.output(m.op(operator, x, weights if operator == "FULLY_CONNECTED" else weights.T.copy()))
    return m.save(path / "m.json")


def start(serve: Serve, program: Path, path: Path) -> Server:
    return serve(path, "--disable-passes", "all", program=[program], env=ON_AVX512)


def is_balanced(path: Path) -> bool:
    flags = ["--profile", "--json", "--runs=1", "--warm-up=0", "--disable-passes=all"]
    report = subprocess.check_output([TWINS, "bench", path, *flags], env=os.environ | ON_AVX512)
    return BALANCED in {step["kernel"] for step in json.loads(report)["profile"]}


def awkward_rows(rng: np.random.Generator, depth: int) -> Array:
    x = rng.standard_normal([10, depth], "f4")
    x[1] = np.maximum(x[1], 0)
    x[2] = 1
    x[3] = np.arange(depth) % 8 < 4
    x[4] = np.arange(depth) == 5
    x[5, 4] = 1000
    x[6, :2] = 1000
    x[7] += 100
    x[8] *= 1e-25
    x[9] *= 1e25
    return x


@on_both
@in_both_layouts
@pytest.mark.parametrize("depth", [132, 1700])
def test_the_error_is_that_of_rounding(
    program: Path, operator: str, depth: int, serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    """Inputs and outputs each have units of their own, as the columns of a table do."""
    units = 10 ** rng.uniform(-5, 5, depth).astype("f4")
    weights = rng.standard_normal([148, depth], "f4") / units
    weights *= 10 ** rng.uniform(-1, 1, [148, 1]).astype("f4")
    weights[7], weights[:, 9] = 0, 0
    path = save(tmp_path, weights, operator)
    assert is_balanced(path)
    x = awkward_rows(rng, depth) * units
    answer = start(serve, program, path).infer("m", [x])[0]
    error = np.abs(answer - x.astype("f8") @ weights.T)
    # What a typical weight in each place would give.
    size = np.linalg.norm(x.astype("f8") / units, axis=1)[:, None] * (weights * units).std(1)
    assert (error <= 2e-5 * size).all()
    assert np.median(error[:, 8:] / size[:, 8:]) < 5e-7


@on_both
def test_a_row_does_not_depend_on_the_others(
    program: Path, serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    weights = rng.standard_normal([130, 800], "f4")
    x = rng.standard_normal([130, 800], "f4") * np.logspace(-20, 20, 130, dtype="f4")[:, None]
    x[60], x[62, 799], x[64, 0], x[66, :2], x[68, 500] = 0, np.nan, np.inf, np.inf, -np.inf
    server = start(serve, program, save(tmp_path, weights))
    together = server.infer("m", [x])[0]
    for first, end in (0, 1), (59, 66), (3, 19), (64, 65), (40, 129):
        np.testing.assert_array_equal(server.infer("m", [x[first:end]])[0], together[first:end])
    with np.errstate(invalid="ignore"):
        odd = [(x[row] * weights).sum(1) for row in (60, 62, 64, 66, 68)]
    np.testing.assert_array_equal(together[60:69:2], odd)


@on_both
def test_a_deep_layer_has_one_bias_residual_and_activation(
    program: Path, serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    x, weights = rng.standard_normal([9, 1600], "f4"), rng.standard_normal([130, 1600], "f4") / 40
    bias, residual = rng.standard_normal(130, "f4"), rng.standard_normal([9, 130], "f4")
    m = Model(".json")
    operands = m.input(x), weights, bias, m.input(residual)
    m.output(m.op("FULLY_CONNECTED", *operands, fused_activation_function="RELU"))
    path = m.save(tmp_path / "m.json")
    assert is_balanced(path)
    expected = np.maximum(x.astype("f8") @ weights.T + bias + residual, 0)
    answer = start(serve, program, path).infer("m", [x, residual])[0]
    np.testing.assert_allclose(answer, expected, atol=1e-5)


ROW, COLUMN = np.indices([256, 256])
UNEVEN: dict[str, Callable[[Array], Array]] = {
    "a selection": lambda w: np.where(ROW == COLUMN, w, 0),
    "a filter bank": lambda w: np.abs(w) * np.exp(-np.abs(ROW - COLUMN) / 4),
    "blocks": lambda w: np.where(ROW // 128 == COLUMN // 128, w, w / 1e6),
    "one sparse output": lambda w: np.where((ROW == 255) & (COLUMN > 100), 0, w),
    "one sparse input": lambda w: np.where((COLUMN == 255) & (ROW > 100), 0, w),
    "a pair of outliers": lambda w: np.where((ROW == 4) & (COLUMN < 2), 150, w),
    "an infinity": lambda w: np.where((ROW == 4) & (COLUMN == 6), np.inf, w),
    "a NaN": lambda w: np.where((ROW == 4) & (COLUMN == 6), np.nan, w),
}


@in_both_layouts
@pytest.mark.parametrize("kind", UNEVEN)
def test_uneven_weights_are_summed_plainly(
    kind: str, operator: str, tmp_path: Path, rng: np.random.Generator
) -> None:
    weights = UNEVEN[kind](rng.standard_normal([256, 256])).astype("f4")
    assert not is_balanced(save(tmp_path, weights, operator))
