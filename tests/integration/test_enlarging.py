"""Pointwise convolutions go before the resize that enlarges their input, where that is safe."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest

from tests.integration.ops.layers import SUM_TOLERANCE
from tests.support import Case, Model, RequestError, Serve, check, random_tensor
from tests.support.commands import tensord
from tests.support.onnx_graphs import Graph, steps_of

UNIT = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
BILINEAR, NEAREST, JOIN = "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "CONCATENATION"


def decoder(
    rng: np.random.Generator, resize: str, side: int, others: int, window: int = 1, **options: Any
) -> Model:
    """The resized image is second among those that are joined, if there are others."""
    m = Model()
    x = m.op(resize, m.input(random_tensor(rng, [1, side, side, 17])), np.int32([7, 6]))
    parts = [m.input(random_tensor(rng, [1, 7, 6, 5])) for _ in range(others)]
    x = m.op(JOIN, parts[0], x, *parts[1:], axis=3) if parts else x
    weights = random_tensor(rng, [9, window, window, 17 + 5 * others])
    m.output(m.op("CONV_2D", x, weights, random_tensor(rng, [9]), **{**UNIT, **options}))
    return m


def test_tflite(rng: np.random.Generator, tmp_path: Path) -> None:
    relu = {"fused_activation_function": "RELU"}
    expectations = [
        (decoder(rng, BILINEAR, 3, 0, **relu), ["CONV_2D", BILINEAR, "RELU"]),
        (decoder(rng, NEAREST, 3, 1, **relu), ["CONV_2D", NEAREST, "CONV_2D"]),
        (decoder(rng, BILINEAR, 1, 2), ["CONV_2D", BILINEAR, JOIN, "CONV_2D"]),
        (decoder(rng, BILINEAR, 9, 0), [BILINEAR, "CONV_2D"]),
        (decoder(rng, BILINEAR, 3, 0, window=3), [BILINEAR, "CONV_2D"]),
        (decoder(rng, NEAREST, 3, 1, stride_w=2), [NEAREST, JOIN, "CONV_2D"]),
    ]
    for model, steps in expectations:
        assert steps_of(model.save(tmp_path / "m.tflite")) == steps
    check([Case(model, atol=SUM_TOLERANCE) for model, _ in expectations])


def neck(rng: np.random.Generator, **options: Any) -> Graph:
    g = Graph()
    small, large = (
        g.op(
            "Conv",
            g.input(rng.standard_normal(shape, "f4"), free=[0, 2, 3]),
            random_tensor(rng, [channels, 2, 1, 1]),
        )
        for shape, channels in [([2, 2, 3, 2], 16), ([2, 2, 6, 4], 4)]
    )
    enlarged = g.op("Resize", small, "", np.float32([1, 1, 2, 2]), mode="linear")
    weights = rng.standard_normal([8, 20, 1, 1], "f4")
    y = g.op("Conv", g.op("Concat", enlarged, large, axis=1), weights, **options)
    return g.output(g.op("Mul", y, g.op("Sigmoid", y)))


@pytest.mark.parametrize("pads", [0, 1])
def test_onnx(pads: int, serve: Serve, rng: np.random.Generator, tmp_path: Path) -> None:
    g = neck(rng, pads=[pads] * 4)
    path, feed = g.save(tmp_path / "m.onnx"), list(g.feed.values())
    np.testing.assert_allclose(serve(path).infer("m", feed)[0], g.expected()[0], atol=2e-5)
    files = [tmp_path / f"{name}.npy" for name in g.feed]
    for file, x in zip(files, feed, strict=True):
        np.save(file, x)
    profile = tensord(
        "bench", path, *(f"{x.stem}={x}" for x in files), "--profile", "--runs", 1, "--warm-up", 0
    ).stdout
    assert (JOIN in profile) == bool(pads)


def test_images_that_cannot_be_joined_are_still_refused(
    serve: Serve, rng: np.random.Generator, tmp_path: Path
) -> None:
    g = neck(rng)
    server, (small, large) = serve(g.save(tmp_path / "m.onnx")), g.feed.values()
    for other in large[:1], large[:, :, :1]:
        with pytest.raises(RequestError, match="shape"):
            server.infer("m", [small, other.copy()])
