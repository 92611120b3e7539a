"""Convolutions of every kind against ONNX Runtime: groups, and the number of channels."""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

from tests.support import RequestError, Server, random_tensor, refusal
from tests.support.onnx_graphs import Graph, steps_of
from tests.support.oracle import difference

# Groups, and the input and output channels of each.
GROUPINGS = [(1, 1, 6), (1, 2, 6), (2, 1, 3), (2, 2, 6), (4, 1, 1), (3, 5, 2)]


def convolution(
    rng: np.random.Generator, op: str, axes: int, grouping: tuple[int, int, int], **how
) -> Graph:
    groups, inputs, outputs = grouping
    is_real = op in ("Conv", "ConvTranspose", "QDQ")
    g = Graph()
    shape = [2, groups * inputs, *[5, 6, 7][:axes]]
    x = g.input(random_tensor(rng, shape, "FP32" if is_real else "UINT8"), free=range(axes + 2))
    channels = [groups * inputs, outputs] if op == "ConvTranspose" else [groups * outputs, inputs]
    is_float = op in ("Conv", "ConvTranspose")
    weights = random_tensor(rng, [*channels, *[3, 2, 3][:axes]], "FP32" if is_float else "UINT8")
    zero = np.uint8(128)
    if op == "QDQ":
        x = g.op("DequantizeLinear", g.op("QuantizeLinear", x, 0.05, zero), 0.05, zero)
        y = g.op("Conv", x, g.op("DequantizeLinear", weights, 0.01, zero), group=groups, **how)
        return g.output(g.op("QuantizeLinear", y, 0.5, zero))
    operands = {
        "ConvInteger": [weights, zero, zero],
        "QLinearConv": [0.01, zero, weights, 0.01, zero, 0.2, zero],
    }.get(op, [weights, random_tensor(rng, [groups * outputs])])
    return g.output(g.op(op, x, *operands, group=groups, **how))


def assert_agrees(server: Server, name: str, g: Graph) -> None:
    (ours,), (theirs,) = server.infer(name, g.feed), g.expected()
    tolerance = {"float32": (1e-4, 1e-4), "uint8": (0, 1), "int32": (0, 0)}[theirs.dtype.name]
    assert difference(ours, theirs, *tolerance) is None, name


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "QDQ"])
def test_only_the_right_number_of_channels_is_taken(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path, op: str
) -> None:
    ranks = [1, 2] if op == "ConvInteger" else [1, 2, 3]  # It has no 3-D form.
    graphs = {
        f"m{axes}_{i}": convolution(rng, op, axes, grouping)
        for axes, (i, grouping) in itertools.product(ranks, enumerate(GROUPINGS))
    }
    for name, g in graphs.items():
        g.save(tmp_path / f"{name}.onnx")
    server = serve(tmp_path)
    for name, g in graphs.items():
        assert_agrees(server, name, g)
        ((port, x),) = g.feed.items()
        for channels in {1, 2, 3, 4, 6, 12, 30} - {x.shape[1]}:
            with pytest.raises(RequestError) as refused:
                server.infer(name, {port: np.zeros((2, channels, *x.shape[2:]), x.dtype)})
            assert refused.value.status == 400


def test_weights_outlast_a_first_image_of_one_row(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path
) -> None:
    """The model is first planned for one pixel, and only a larger image has its pixels paired."""
    g, zero = Graph(), np.uint8(128)
    x = g.input(random_tensor(rng, [1, 512, 3, 4], "UINT8"), free=[2, 3])
    weights = random_tensor(rng, [4, 512, 3, 3], "UINT8")
    g.output(g.op("QLinearConv", x, 0.01, zero, weights, 0.01, zero, 1.0, zero, pads=[1] * 4))
    g.save(tmp_path / "m.onnx")
    assert_agrees(serve(tmp_path), "m", g)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_groups_in_three_dimensions(
    rng: np.random.Generator, serve: Callable[..., Server], tmp_path: Path, op: str
) -> None:
    windows = [
        {"pads": [1, 0, 1, 1, 1, 0]},
        {"strides": [2, 1, 3], "pads": [1] * 6},
        {"dilations": [2, 3, 2], "strides": [1, 2, 1], "pads": [2, 0, 1, 0, 1, 2]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 2, 2]},
    ]
    cases = itertools.product([*GROUPINGS[2:], (37, 1, 1), (2, 20, 33)], windows)
    graphs = [convolution(rng, op, 3, grouping, **how) for grouping, how in cases]
    for i, g in enumerate(graphs):
        g.save(tmp_path / f"m{i}.onnx")
    server = serve(tmp_path)
    for i, g in enumerate(graphs):
        assert_agrees(server, f"m{i}", g)


def test_checking_the_channels_hinders_no_pass(rng: np.random.Generator, tmp_path: Path) -> None:
    """After a Split they are not known until a plan is made."""

    def rounded(x: str) -> str:
        zero = np.uint8(128)
        return g.op("DequantizeLinear", g.op("QuantizeLinear", x, 0.05, zero), 0.05, zero)

    g = Graph()
    x = g.input(random_tensor(rng, [1, 4, 6, 6]), free=[0])
    x = g.op("Conv", x, random_tensor(rng, [4, 4, 1, 1]))
    x = g.op("Conv", g.op("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1]), random_tensor(rng, [8, 4, 3, 3]))
    weights = g.op("DequantizeLinear", random_tensor(rng, [4, 4, 1, 1], "INT8"), 0.01)
    g.output(rounded(g.op("Conv", rounded(g.ops(2, "Split", x, axis=1)[0]), weights)))
    steps = steps_of(g.save(tmp_path / "m.onnx"))
    assert [steps.count(op) for op in ("PAD", "TRANSPOSE", "DEQUANTIZE")] == [0, 2, 1]
    assert "DEQUANTIZE" not in steps[: len(steps) - steps[::-1].index("CONV_2D")]


def test_channels_that_can_never_fit_are_refused_at_load(
    rng: np.random.Generator, tmp_path: Path
) -> None:
    g = Graph()
    x = g.input(random_tensor(rng, [1, 3, 6, 6]))
    g.output(g.op("Conv", x, random_tensor(rng, [6, 1, 3, 3])))
    assert "its input has 3 channels; expected 1" in refusal(g.save(tmp_path / "m.onnx"))
