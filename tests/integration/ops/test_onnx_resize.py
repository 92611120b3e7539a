"""Nearest-neighbour Resize and Upsample pick ONNX Runtime's pixels, at ties too."""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

from tests.support import Array, Server
from tests.support.onnx_graphs import Graph, session

COORDINATES = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
LENGTHS = [1, 2, 3, 4, 5, 6, 7, 9, 10, 12, 14, 15, 20, 25, 30, 49, 100, 224]
SCALES = [0.1, 0.3, 1 / 3, 0.4, 0.5, 0.6, 2 / 3, 0.7, 0.9, 1.1, 1.2, 4 / 3, 1.5, 2, 2.5, 10 / 3, 7]


def ramp(*shape: int) -> Array:
    return np.arange(np.prod(shape), dtype="f4").reshape(shape)


def assert_same_pixels(server: Server, path: Path, names: list, feeds: list[dict]) -> None:
    oracle = session(path)
    for feed in feeds:
        expected = oracle.run(None, feed)
        answers = zip(names, server.infer(path.stem, feed), expected, strict=True)
        wrong = [name for name, ours, theirs in answers if not np.array_equal(ours, theirs)]
        if expected[0].shape == next(iter(feed.values())).shape:
            # Against the standard, ONNX Runtime ignores a crop that keeps the shape.
            wrong = [name for name in wrong if "tf_crop_and_resize" not in str(name)]
        assert not wrong, {name: x.shape if x.ndim > 1 else x for name, x in feed.items()}


@pytest.mark.parametrize("by", ["scales", "sizes"])
def test_every_mode(serve: Callable[..., Server], tmp_path: Path, by: str) -> None:
    g = Graph(opset=19)
    x = g.input(ramp(1, 1), free=[1])
    amounts = g.input(np.ones(2, "f4" if by == "scales" else "i8"))
    modes = list(itertools.product(COORDINATES, ROUNDINGS))
    for coordinates, rounding in modes:
        inputs = [x, [0.0, 0.1, 1.0, 0.9], *([""] if by == "sizes" else []), amounts]
        how = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
        g.output(g.op("Resize", *inputs, **how))
    if by == "scales":
        pairs = [(n, np.float32([1, s])) for n in LENGTHS for s in SCALES if n * s > 1]
    else:
        pairs = [(n, np.int64([1, m])) for n in LENGTHS for m in LENGTHS]
    path = g.save(tmp_path / "m.onnx")
    assert_same_pixels(serve(path), path, modes, [{x: ramp(1, n), amounts: a} for n, a in pairs])


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_keeping_the_aspect_ratio(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path, policy: str
) -> None:
    g = Graph(opset=19)
    x, sizes = g.input(ramp(1, 1), free=[0, 1]), g.input(np.int64([1, 1]))
    for rounding in ROUNDINGS:
        how = {"keep_aspect_ratio_policy": policy, "nearest_mode": rounding}
        g.output(g.op("Resize", x, "", "", sizes, **how))
    feeds = [{x: ramp(*rng.integers(8, 25, 2)), sizes: rng.integers(8, 40, 2)} for _ in range(200)]
    path = g.save(tmp_path / "m.onnx")
    assert_same_pixels(serve(path), path, ROUNDINGS, feeds)


@pytest.mark.parametrize(("op", "opset"), [("Resize", 10), ("Upsample", 9)])
def test_before_there_were_modes(
    serve: Callable[..., Server], tmp_path: Path, op: str, opset: int
) -> None:
    g = Graph(opset)
    x, scales = g.input(ramp(1, 1, 1, 1), free=[2, 3]), g.input(np.ones(4, "f4"))
    path = g.output(g.op(op, x, scales, mode="nearest")).save(tmp_path / "m.onnx")
    feeds = [
        {x: ramp(1, 1, 3, length), scales: np.float32([1, 1, 1.5, scale])}
        for length, scale in itertools.product(LENGTHS, SCALES)
        if length * scale > 1 and (op == "Resize" or scale > 1)
    ]
    assert_same_pixels(serve(path), path, [op], feeds)


def test_upsample_with_its_scales_in_an_attribute(
    serve: Callable[..., Server], tmp_path: Path
) -> None:
    g = Graph(opset=7)
    x = g.input(ramp(1, 1, 1, 1), free=[2, 3])
    scales = [scale for scale in SCALES if scale > 1]
    g.output(*(g.op("Upsample", x, scales=[1.0, 1.0, 2.0, float(scale)]) for scale in scales))
    path = g.save(tmp_path / "m.onnx")
    assert_same_pixels(serve(path), path, scales, [{x: ramp(1, 1, 2, n)} for n in LENGTHS])
