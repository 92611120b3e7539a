"""Weights of 16, 8 and 4 bits stay so in memory, and give the answers of their floats."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.support import Array, Serve
from tests.support.commands import tensord
from tests.support.onnx_graphs import Graph
from tests.support.precision import as_bf16, product

TIERS = ["c", ""]


def stored(g: Graph, code: int, values: Array, raw: bytes) -> str:
    name = f"stored{len(g.proto.initializer)}"
    g.proto.initializer.append(helper.make_tensor(name, code, values.shape, raw, raw=True))
    return name


def widened(g: Graph, values: Array, kind: str) -> tuple[str, Array]:
    """A constant of 16 bits as FP32, and the numbers that it holds."""
    if kind == "fp16":
        held, narrow = values.astype("f2"), g.constant(values.astype("f2"))
    else:
        held = as_bf16(values)
        narrow = stored(
            g, TensorProto.BFLOAT16, held, (held.view("u4") >> 16).astype("u2").tobytes()
        )
    return g.op("Cast", narrow, to=TensorProto.FLOAT), held.astype("f8")


def nibbles(values: Array) -> Array:
    flat = np.append(values.astype("u1").ravel() & 15, np.zeros(values.size % 2, "u1"))
    return np.asarray(flat[0::2] | flat[1::2] << 4)


def report(*arguments: str | Path | int) -> Any:
    return json.loads(tensord(*arguments, "--json").stdout)


def kernels_of(path: Path) -> set[str]:
    profile = report("bench", path, "--profile", "--runs", 1, "--warm-up", 0)["profile"]
    return {step["kernel"] for step in profile}


def check_answers(serve: Serve, path: Path, x: Array, expected: Array) -> None:
    """For many rows, and then for one, which is planned after the file's weights have gone."""
    for tier in TIERS:
        server = serve(path, env={"TENSORD_CPU": tier})
        for rows in (len(x), 1):
            answer = server.infer(path.stem, [x[:rows]])[0]
            np.testing.assert_allclose(answer, expected[:rows], atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("kind", ["fp16", "bf16"])
def test_a_table_and_a_layer_of_16_bits(
    kind: str, serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    g, ids = Graph(), rng.integers(-2000, 2000, [110, 1])
    table, entries = widened(g, rng.standard_normal([2000, 301], "f4"), kind)
    values = rng.standard_normal([301, 997], "f4") * np.logspace(-7, 1, 997, dtype="f4")
    weights, factors = widened(g, values, kind)
    bias = rng.standard_normal(997, "f4")
    rows = g.op("Gather", table, g.input(ids, free=[0]))
    path = g.output(g.op("Add", g.op("MatMul", rows, weights), bias)).save(tmp_path / "m.onnx")
    check_answers(serve, path, ids, entries[ids] @ factors + bias)
    assert f"gemm-f32-{kind}" in kernels_of(path)
    assert report("inspect", path)["model_bytes"] < 1.3 * path.stat().st_size


def test_one_weight_that_needs_more_bits_keeps_them_all_wide(
    serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    """The layer has few outputs, so that every CPU sums it plainly and gives each weight back."""
    x = np.eye(1024, dtype="f4")[::-1].copy()
    for number, odd in enumerate([1, 1 + 2**-11, 2**16 + 2**6, 2**-25 + 2**-35]):
        g, weights = Graph(), rng.standard_normal([1024, 64], "f4").astype("f2").astype("f4")
        weights[-1, -1] = odd
        path = g.output(g.op("MatMul", g.input(x), weights)).save(tmp_path / f"m{number}.onnx")
        np.testing.assert_array_equal(serve(path).infer(path.stem, [x])[0], weights[::-1])
        assert ("gemm-f32-fp16" in kernels_of(path)) == (odd == 1)


@pytest.mark.parametrize(
    ("is_signed", "has_zeros", "depth", "block", "axis"),
    [(True, False, 256, 32, 0), (False, True, 312, 64, 0), (True, True, 384, 128, 1)],
)
def test_blocks_of_4_bits(
    is_signed: bool,
    has_zeros: bool,
    depth: int,
    block: int,
    axis: int,
    serve: Serve,
    tmp_path: Path,
    rng: np.random.Generator,
) -> None:
    g, x = Graph(21), rng.standard_normal([110, depth], "f4")
    code, least = (TensorProto.INT4, -8) if is_signed else (TensorProto.UINT4, 0)
    values = rng.integers(least, least + 16, [depth, 333])
    scales = rng.standard_normal([-(-depth // block), 333], "f4")
    zeros = rng.integers(least, least + 16, scales.shape) * has_zeros
    weights = (values - zeros.repeat(block, 0)[:depth]) * scales.repeat(block, 0)[:depth]
    if axis:
        values, scales, zeros = values.T, scales.T.copy(), zeros.T
    operands = [stored(g, code, values, nibbles(values).tobytes()), scales]
    operands += [stored(g, code, zeros, nibbles(zeros).tobytes())] * has_zeros
    real = g.op("DequantizeLinear", *operands, axis=axis, block_size=block)
    y = g.op("Gemm", g.input(x, free=[0]), real, transB=axis)
    path = g.output(g.op("Add", y, 2.0)).save(tmp_path / "m.onnx")
    check_answers(serve, path, x, x @ weights + 2)
    assert "gemm-f32-int4" in kernels_of(path)


def test_blocks_of_8_bits_lose_nothing(
    serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    g, x = Graph(21), rng.standard_normal([3, 256], "f4")
    values, scales = rng.integers(-8, 8, [256, 256], "i1"), rng.standard_normal([8, 256], "f4")
    values[-2:, -1] = -128, 127
    real = g.op("DequantizeLinear", values, scales, axis=0, block_size=32)
    path = g.output(g.op("MatMul", g.input(x, free=[0]), real)).save(tmp_path / "m.onnx")
    check_answers(serve, path, x, x @ (values * scales.repeat(32, 0).astype("f8")))
    assert "gemm-f32-int8" in kernels_of(path)


def dequantised(
    g: Graph, rng: np.random.Generator, shape: list[int], kind: str, axis: int | None, block: int
) -> tuple[str, Array]:
    """Random weights of a type such as UINT4, and the numbers that they stand for."""
    levels, code = 2 ** int(kind[-1]), getattr(TensorProto, kind)
    least = 0 if kind[0] == "U" else -levels // 2
    sizes = [] if axis is None else [shape[axis]]
    if block:
        sizes = [-(-size // block) if i == axis else size for i, size in enumerate(shape)]
    values, zeros = (np.asarray(rng.integers(least, least + levels, s)) for s in (shape, sizes))
    scales = np.asarray(rng.standard_normal(sizes), "f4")

    def spread(x: Array) -> Array:
        if block:
            return x.repeat(block, axis)[: shape[0], : shape[1]]
        return x[:, None] if axis == 0 else x

    def constant(x: Array) -> str:
        return stored(g, code, x, (nibbles(x) if levels == 16 else x.astype("u1")).tobytes())

    options = {"axis": axis or 0, "block_size": block}
    real = g.op("DequantizeLinear", constant(values), scales, constant(zeros), **options)
    return real, (values - spread(zeros)) * spread(scales).astype("f8")


def test_every_kind_of_table_and_layer_stays_near_its_size(
    serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    ids, expected = rng.integers(-3000, 3000, [9, 2]), {}
    kinds = [("INT4", 1, 32), ("UINT4", 0, 0), ("INT4", 1, 0), ("UINT8", 1, 48), ("INT8", None, 0)]
    for kind, axis, block in kinds:
        g = Graph(21)
        table, entries = dequantised(g, rng, [3000, 480], kind, axis, block)
        along = axis if block else axis and 0  # Unless in blocks, a layer's scales are by channel.
        weights, factors = dequantised(g, rng, [3000, 480], kind, along, block)
        rows = g.op(
            "Neg", g.op("Reshape", g.op("Gather", table, g.input(ids, free=[0])), [-1, 480])
        )
        y = g.op("Reshape", g.op("Gemm", rows, weights, transB=1), [-1, 2, 3000])
        path = g.output(y).save(tmp_path / f"{kind}-{axis}-{block}.onnx")
        expected[path.stem] = -entries[ids] @ factors.T
        assert report("inspect", path)["model_bytes"] < 1.3 * path.stat().st_size, path.stem
    for tier in TIERS:
        server = serve(tmp_path, env={"TENSORD_CPU": tier})
        for name, y in expected.items():
            np.testing.assert_allclose(server.infer(name, [ids])[0], y, atol=1e-5 * np.abs(y).max())


@pytest.mark.parametrize(("kind", "depth", "sign"), [(0, 1024, 1), (1, 1000, 1), (1, 96, -1)])
def test_the_levels_of_bitsandbytes(
    kind: int, depth: int, sign: int, serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    """Blocks run on from row to row. Negative scales, which nothing writes, stay wide."""
    g, x, count = Graph(), rng.standard_normal([5, depth], "f4"), depth * 2000
    packed, scales = rng.integers(0, 256, count // 2, "u1"), sign * rng.random(count // 64, "f4")
    options = {"K": depth, "N": 2000, "block_size": 64, "quant_type": kind}
    y = g.op("MatMulBnb4", g.input(x, free=[0]), packed, scales, domain="com.microsoft", **options)
    path = g.output(y).save(tmp_path / "m.onnx")
    check_answers(serve, path, x, g.expected()[0])
    assert ("gemm-f32-int4" in kernels_of(path)) == (sign > 0)


def test_a_factor_after_a_layer_of_16_bits_is_not_folded_in(
    serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    g, x, gains = Graph(), rng.standard_normal([3, 256], "f4"), rng.standard_normal(256, "f4")
    weights, factors = widened(g, rng.standard_normal([256, 256], "f4"), "fp16")
    y = g.op("Mul", g.op("MatMul", g.input(x, free=[0]), weights), gains)
    path = g.output(y).save(tmp_path / "m.onnx")
    check_answers(serve, path, x, x @ factors * gains)
    assert "gemm-f32-fp16" in kernels_of(path)


def test_a_constant_that_only_a_branch_reads_is_kept(
    serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    g, x, terms = Graph(), np.zeros(9000, "f4"), rng.standard_normal(9000, "f4")
    given, constant = g.input(x), g.constant(terms)
    yes, no = Graph(prefix="yes"), Graph(prefix="no")
    yes.output(yes.op("Add", given, constant), dtype="f4")
    no.output(no.op("Neg", given), dtype="f4")
    chosen = g.op("If", g.input(np.array([True])), then_branch=yes.proto, else_branch=no.proto)
    server = serve(g.output(chosen).save(tmp_path / "m.onnx"))
    np.testing.assert_array_equal(server.infer("m", [x, np.array([True])])[0], terms)


@pytest.mark.parametrize("kind", ["fp16", "bf16"])
def test_a_3x3_convolution_of_16_bits(
    kind: str, serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    """Each size has its own kind of tile, and is planned after the file's weights have gone."""
    g, x = Graph(), rng.standard_normal([2, 251, 12, 11], "f4")
    weights, factors = widened(g, rng.standard_normal([270, 251, 3, 3], "f4"), kind)
    y = g.op("Conv", g.input(x, free=[0, 2, 3]), weights, pads=[1, 1, 1, 1])
    path = g.output(y).save(tmp_path / "m.onnx")
    server = serve(path)
    for image in x, x[:1, :, :2, :1]:
        expected = product(image.transpose(0, 2, 3, 1), factors.transpose(0, 2, 3, 1))
        answer = server.infer("m", [image.copy()])[0].transpose(0, 2, 3, 1)
        np.testing.assert_allclose(answer, expected, atol=1e-5 * np.abs(expected).max())
    assert report("inspect", path)["model_bytes"] < 1.3 * path.stat().st_size
