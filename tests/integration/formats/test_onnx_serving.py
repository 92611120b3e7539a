"""Rows, shapes that change from request to request, and posted images, for ONNX models."""

import io
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support import Array, Server, random_tensor
from tests.support.onnx_graphs import Graph

# A batch then waits until it has both of two requests, if they may share one.
PAIRING = ("--workers", 1, "--max-batch", 2, "--max-delay-us", 300_000)


def encoder(rng: np.random.Generator, size: int = 16) -> Graph:
    """Shapes are computed in the graph, as PyTorch exports them."""
    g = Graph()
    ids = g.input(np.zeros((1, 4), np.int64), free=[0, 1])
    length = g.op("Unsqueeze", g.op("Gather", g.op("Shape", ids), 1), [0])
    places = g.op("Slice", random_tensor(rng, [1, 128, size]), [0], length, [1])
    x = g.op("Add", g.op("Gather", random_tensor(rng, [50, size]), ids), places)
    heads = g.op("Concat", g.op("Shape", ids), [2, size // 2], axis=0)
    q, k, v = (
        g.op(
            "Reshape", g.op("MatMul", x, random_tensor(rng, [size, size]) / np.float32(size)), heads
        )
        for _ in range(3)
    )
    q, v = (g.op("Transpose", t, perm=[0, 2, 1, 3]) for t in (q, v))
    shares = g.op("Softmax", g.op("MatMul", q, g.op("Transpose", k, perm=[0, 2, 3, 1])))
    y = g.op("Transpose", g.op("MatMul", shares, v), perm=[0, 2, 1, 3])
    return g.output(g.op("Reshape", y, g.op("Shape", x)))


def coupled(rng: np.random.Generator, how: str) -> Graph:
    g = Graph()
    x = g.input(np.zeros((1, 16), "f4"), free=[0])
    if how == "mean":
        return g.output(g.op("Sub", x, g.op("ReduceMean", x, axes=[0])))
    stored, scale, zero = g.ops(3, "DynamicQuantizeLinear", x)
    sums = g.op("MatMulInteger", stored, random_tensor(rng, [16, 8], "INT8"), zero)
    return g.output(g.op("Mul", g.op("Cast", sums, to=1), g.op("Mul", scale, 0.01)))


def ask_together(server: Server, values: list[Array]) -> list[tuple[Array, int]]:
    """Each request's answer, and the rows of the batch that it ran in."""

    def ask(value: Array) -> tuple[Array, int]:
        datatype = "INT64" if value.dtype == np.int64 else "FP32"
        port = {"name": "v1", "datatype": datatype, "shape": value.shape, "data": value.tolist()}
        reply = server.post("/v2/models/m/infer", {"inputs": [port]}).checked().json()
        (output,) = reply["outputs"]
        return np.float32(output["data"]).reshape(output["shape"]), reply["parameters"][
            "batch_size"
        ]

    with ThreadPoolExecutor(len(values)) as pool:
        return list(pool.map(ask, values))


def test_independent_rows_share_a_batch(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path
) -> None:
    g = encoder(rng)
    server = serve(g.save(tmp_path / "m.onnx"), *PAIRING)
    metadata = server.metadata("m")
    assert [metadata[side][0]["shape"] for side in ("inputs", "outputs")] == [
        [-1, -1],
        [-1, -1, 16],
    ]
    for shapes in [(1, 9), (1, 9)], [(1, 5), (1, 6)], [(5, 7)]:
        values = [rng.integers(50, size=shape) for shape in shapes]
        for value, (answer, batch) in zip(values, ask_together(server, values), strict=True):
            np.testing.assert_allclose(answer, g.expected({"v1": value})[0], atol=1e-5)
            assert batch == 2 or shapes[0] != (1, 9)


@pytest.mark.parametrize("how", ["mean", "dynamic quantisation"])
def test_one_answer_never_depends_on_another_request(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path, how: str
) -> None:
    g = coupled(rng, how)
    server = serve(g.save(tmp_path / "m.onnx"), *PAIRING)
    for rows in 1, 3:
        values = [random_tensor(rng, [rows, 16]) * np.float32(reach) for reach in (1, 1000)]
        for value, (answer, _) in zip(values, ask_together(server, values), strict=True):
            np.testing.assert_allclose(answer, g.expected({"v1": value})[0], 1e-4, 1e-4)


def test_a_new_length_packs_no_weights(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path
) -> None:
    """There is memory for the weights to be packed once, and none for a plan to hold a copy."""
    g = encoder(rng, size=512)
    path = g.save(tmp_path / "m.onnx")
    server = serve(
        path, "--max-model-memory", int(2.3 * path.stat().st_size), "--max-run-memory", "1000K"
    )
    for length in [*range(1, 60), 1]:
        feed = {"v1": rng.integers(50, size=(1, length))}
        (answer,) = server.infer("m", feed)
        assert answer.shape == (1, length, 512)
    np.testing.assert_allclose(answer, g.expected(feed)[0], atol=1e-5)


def test_a_posted_image_is_laid_out_channels_first(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path
) -> None:
    g = Graph()
    x = g.input(np.zeros((1, 3, 8, 6), "f4"), free=[0])
    g.output(g.op("Flatten", g.op("Conv", x, random_tensor(rng, [2, 3, 5, 5]))))
    server = serve(g.save(tmp_path / "m.onnx"), "--mean", "10,20,30", "--std", "50,60,70")
    pixels, file = random_tensor(rng, [8, 6, 3], "UINT8"), io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    reply = server.post("/v2/models/m/infer", file.getvalue(), {"Content-Type": "image/png"})
    planes = np.float32((pixels - [10, 20, 30]) / [50, 60, 70]).transpose(2, 0, 1)[None]
    answer = json.loads(reply.checked().body)["outputs"][0]["data"]
    np.testing.assert_allclose(answer, g.expected({x: planes})[0].ravel(), atol=1e-4)
