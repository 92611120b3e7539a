"""--precision: the arithmetic on each kind of CPU, what it promises, and how it is asked for."""

import json
import platform
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from tests.integration.ops.test_attention import attend
from tests.support import BINARY, Array, Model, Serve, Server, random_tensor
from tests.support.commands import tensord
from tests.support.onnx_graphs import Graph
from tests.support.precision import as_bf16, check_layers, product, save_layers

TWINS = BINARY.parent / "tests/cpus/tensord_twins"
IS_X86 = platform.machine() == "x86_64"

# A program, its tier, and whether that has instructions for bf16.
CPUS = {
    "portable": (BINARY, "c", False),
    **(
        {
            "avx2": (BINARY, "avx2", False),
            "avxvnni twin": (TWINS, "avxvnni", False),
            "avx512 twin": (TWINS, "avx512vnni", True),
            "amx twin": (TWINS, "amx", True),
        }
        if IS_X86
        else {}
    ),
    "this": (BINARY, "", None),
}
on_every_cpu = pytest.mark.parametrize("cpu", CPUS)
at_both_precisions = pytest.mark.parametrize("precision", ["bf16", "int8"])


def start(serve: Serve, cpu: str, precision: str, *arguments: str | Path) -> Server:
    program, tier, _ = CPUS[cpu]
    flags = ["--precision", precision, "--force-precision"]
    return serve(*arguments, *flags, program=[program], env={"TENSORD_CPU": tier})


def save_dense(path: Path, weights: Array) -> Path:
    m = Model(".json")
    x = m.input(np.zeros([1, weights.shape[1]], "f4"), free_axes=[0])
    m.output(m.op("FULLY_CONNECTED", x, weights, output_name="y"))
    return m.save(path)


def bench(*arguments: str | Path) -> Any:
    return json.loads(tensord("bench", *arguments, "--json", "--runs", 1, "--warm-up", 0).stdout)


@on_every_cpu
@at_both_precisions
def test_layers_give_that_arithmetic(
    cpu: str, precision: str, serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    layers = save_layers(tmp_path, rng)
    has_bf16 = CPUS[cpu][2]
    if has_bf16 is None:
        has_bf16 = bench(layers[0].path, "--precision", "bf16")["precision"] == "bf16"
    server = start(serve, cpu, precision, *(layer.path for layer in layers))
    check_layers(server, layers, precision, has_bf16)


@on_every_cpu
@at_both_precisions
def test_a_row_does_not_depend_on_the_others(
    cpu: str, precision: str, serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    path = save_dense(tmp_path / "m.json", rng.standard_normal([40, 200], "f4"))
    x = rng.standard_normal([37, 200], "f4") * np.logspace(-12, 12, 37, dtype="f4")[:, None]
    x[3], x[5, 199], x[8, 0] = 0, np.nan, np.inf
    server = start(serve, cpu, precision, path)
    together = server.infer("m", [x])[0]
    alone = np.concatenate([server.infer("m", [row[None]])[0] for row in x])
    np.testing.assert_array_equal(together, alone)
    assert not together[3].any() and not np.isfinite(together[[5, 8]]).any()
    assert np.isfinite(np.delete(together, [5, 8], 0)).all()


@pytest.mark.parametrize("channels", [64, 140])
def test_a_wide_3x3_layer_in_bf16_is_nearly_as_exact_as_its_rounded_operands(
    channels: int, serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    """Winograd's method rounds sums of four inputs, and each weight twice."""
    x = rng.standard_normal([3, 11, 9, channels], "f4")
    weights = rng.standard_normal([72, 3, 3, channels], "f4")
    m = Model(".json")
    m.output(m.op("CONV_2D", m.input(x, free_axes=[0]), weights, padding="SAME"))
    server = start(serve, "this", "bf16", m.save(tmp_path / "m.json"))
    answer, exact = server.infer("m", [x])[0], product(x, weights)
    rounding = np.linalg.norm(product(as_bf16(x), as_bf16(weights)) - exact)
    assert 0.9 < np.linalg.norm(answer - exact) / rounding < 2
    np.testing.assert_array_equal(server.infer("m", [x[2:]])[0], answer[2:])


@pytest.mark.parametrize("depth", [128, 192, 312, 768])
def test_int8_is_as_exact_with_outliers_as_without(
    depth: int, serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    """The noise stays a small part of the row's length. With one plain scale for the row it would
    be as large as the root of the depth times that."""
    weights = rng.standard_normal([256, depth], "f4")
    x = rng.standard_normal([depth + 1, depth], "f4")
    x[np.arange(depth), np.arange(depth)] = 100
    x[depth] += 100
    answer = start(serve, "this", "int8", save_dense(tmp_path / "m.json", weights)).infer("m", [x])
    noise = np.sqrt(np.mean((answer[0] - x @ weights.T) ** 2, 1))
    assert (noise / np.linalg.norm(x, axis=1)).max() < 0.02


@at_both_precisions
def test_weights_are_held_only_in_that_form(
    precision: str, tmp_path: Path, rng: np.random.Generator
) -> None:
    g, weights = Graph(), rng.standard_normal([512, 1024], "f4")
    path = g.output(g.op("MatMul", g.input(np.zeros([1, 512], "f4")), weights)).save(
        tmp_path / "m.onnx"
    )
    flags = ["--precision", precision, "--force-precision", "--json"]
    held = json.loads(tensord("inspect", path, *flags).stdout)["model_bytes"]
    assert held < weights.size * {"bf16": 2, "int8": 1}[precision] * 1.2


@at_both_precisions
def test_a_cpu_that_gains_nothing_runs_fp32_and_says_so(
    precision: str, serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    layers = save_layers(tmp_path, rng)[:1]
    server = serve(layers[0].path, env={"TENSORD_CPU": "c", "TENSORD_PRECISION": precision})
    np.testing.assert_allclose(layers[0].answer(server), layers[0].expected(), atol=1e-5)
    assert f"runs in fp32, since this CPU (c) gains nothing from {precision}" in server.log


def test_a_model_can_have_a_precision_of_its_own(
    serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    weights, x = rng.standard_normal([32, 128], "f4"), rng.standard_normal([1, 128], "f4")
    for name, value in {"wide": " FP32", "odd": "fp8", "plain": None}.items():
        (tmp_path / name / "1").mkdir(parents=True)
        save_dense(tmp_path / name / "1/model.json", weights)
        parameter = f'parameters {{ key: "precision" value {{ string_value: "{value}" }} }}'
        (tmp_path / name / "config.pbtxt").write_text(parameter if value else "")
    server = start(serve, "this", "bf16", tmp_path)
    np.testing.assert_allclose(server.infer("wide", [x])[0], x @ weights.T, atol=1e-4)
    for name in ("odd", "plain"):
        rounded = as_bf16(x) @ as_bf16(weights).T
        np.testing.assert_allclose(server.infer(name, [x])[0], rounded, atol=1e-4)
    assert "'precision', which is none of fp32|bf16|int8, is ignored" in server.log


def test_bench_says_how_far_the_outputs_moved(tmp_path: Path, rng: np.random.Generator) -> None:
    weights, x = rng.standard_normal([32, 128], "f4"), rng.standard_normal([3, 128], "f4")
    path = save_dense(tmp_path / "m.json", weights)
    np.save(tmp_path / "x.npy", x)
    arguments = [path, tmp_path / "x.npy", "--precision", "bf16", "--force-precision"]
    wide, narrow = x.astype("f8") @ weights.T, as_bf16(x).astype("f8") @ as_bf16(weights).T
    cosines = (wide * narrow).sum(1) / np.linalg.norm(wide, axis=1) / np.linalg.norm(narrow, axis=1)
    (moved,) = bench(*arguments)["from_fp32"]
    assert moved["output"] == "y"
    assert 1 - moved["least_cosine"] == pytest.approx(1 - cosines.min(), rel=0.01)
    assert moved["largest_difference"] == pytest.approx(np.abs(wide - narrow).max(), rel=0.01)
    assert moved["largest_value"] == pytest.approx(np.abs(wide).max(), rel=1e-5)
    assert "Distance from fp32" in tensord("bench", *arguments, "--runs", 1).stdout
    assert "from_fp32" not in bench(path)


@pytest.mark.skipif(not IS_X86, reason="it needs a tier that is known to gain from int8")
def test_the_log_suggests_the_flag_once_for_large_models(
    serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    g = Graph()
    g.output(g.op("MatMul", g.input(np.zeros([1, 2048], "f4")), np.ones([2048, 2048], "f4")))
    large = [g.save(tmp_path / f"{name}.onnx") for name in "ab"]
    small = save_dense(tmp_path / "m.json", rng.standard_normal([32, 128], "f4"))
    assert serve(*large, env={"TENSORD_CPU": "avx2"}).log.count("--precision int8") == 1
    assert "--precision" not in serve(large[0], env={"TENSORD_CPU": "c"}).log
    assert "--precision" not in serve(small, env={"TENSORD_CPU": "avx2"}).log


@on_every_cpu
def test_attention_in_bf16(
    serve: Serve, rng: np.random.Generator, tmp_path: Path, cpu: str
) -> None:
    m = Model(".json")
    operands = [m.input(shape=[-1, -1, 2, size]) for size in (18, 18, 21)]
    m.output(m.op("ATTENTION", *operands, m.input(shape=[-1, 1, 1, -1]), scale=0.25))
    server = start(serve, cpu, "bf16", m.save(tmp_path / "m.json"))
    for queries, keys, first, end in (1, 1, 0, 1), (25, 33, 0, 33), (50, 131, 40, 101):
        q = random_tensor(rng, [1, queries, 2, 18], low=-1, high=1)
        k, v = (random_tensor(rng, [1, keys, 2, n], low=-1, high=1) for n in (18, 21))
        terms = np.full([1, 1, 1, keys], -1e9, "f4")
        terms[..., first:end] = 0
        error = abs(server.infer("m", [q, k, v, terms])[0] - attend(q, k, v, [terms], 0))
        assert error.max() < 2**-7
        assert error.max() > 1e-5 or not IS_X86, "it ran in fp32"
