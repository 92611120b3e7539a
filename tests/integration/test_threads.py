"""Threads that share a run give the bits that one thread gives."""

from pathlib import Path

import numpy as np
import pytest

from tests.support import Array, Case, Model, Tensor, check, run_litert
from tests.support.oracle import MODES
from tests.support.server import serve

CHANNELS = 48
SAME = {"padding": "SAME", "stride_h": 1, "stride_w": 1}


def tangle(rng: np.random.Generator) -> Model:
    """Steps that may or may not run without a wait between them, in place or on tensors that
    others still read."""

    def weights(*shape: int) -> Array:
        return rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype("f4")

    def mix(x: Tensor, inputs: int, outputs: int) -> Tensor:
        return m.op("CONV_2D", x, weights(outputs, 1, 1, inputs), np.zeros(outputs, "f4"), **SAME)

    m = Model()
    shape = [int(rng.integers(1, 3)), int(rng.integers(15, 30)), 23, CHANNELS]
    made = [m.input(rng.normal(size=shape).astype("f4"))]
    for kind in [0, 0, *rng.integers(0, 6, 14)]:
        x, other = made[-1], made[rng.integers(max(len(made) - 3, 0), len(made))]
        if kind == 0:
            y = mix(m.op("TANH", mix(x, CHANNELS, 4 * CHANNELS)), 4 * CHANNELS, CHANNELS)
        elif kind == 1:
            taps, spread = 8 * weights(1, 3, 3, CHANNELS), int(rng.integers(1, 4))
            options = {"dilation_h_factor": spread, "dilation_w_factor": 1, "depth_multiplier": 1}
            y = m.op("DEPTHWISE_CONV_2D", x, taps, np.zeros(CHANNELS, "f4"), **SAME, **options)
        elif kind == 2:
            y = m.op("MAX_POOL_2D", x, filter_height=3, filter_width=1, **SAME)
        elif kind == 3:
            y = mix(m.op("CONCATENATION", x, other, axis=3), 2 * CHANNELS, CHANNELS)
        else:
            y = m.op("ADD" if kind == 4 else "MINIMUM", other, x)
        made.append(y)
    m.output(made[-1])
    return m


@pytest.mark.concurrency
def test_any_number_of_threads_gives_the_same_bits(
    rng: np.random.Generator, tmp_path: Path
) -> None:
    models = {f"m{i}": tangle(rng) for i in range(8)}
    paths = [model.save(tmp_path / f"{name}.tflite") for name, model in models.items()]
    inputs = {name: [model.inputs[0].example] for name, model in models.items()}
    with serve(*paths, "--workers", 1) as server:
        alone = {name: server.infer(name, inputs[name])[0] for name in models}
    np.testing.assert_allclose(alone["m0"], run_litert(models["m0"])[0], atol=1e-4, rtol=1e-4)
    for workers in 2, 5:
        with serve(*paths, "--workers", workers) as server:
            for name in list(models) * 4:
                np.testing.assert_array_equal(server.infer(name, inputs[name])[0], alone[name])


def test_a_long_line_is_convolved_in_stretches(rng: np.random.Generator) -> None:
    """Small integers keep the sums exact."""
    cases = []
    for height, size, stride, dilation, padding in [
        (1, 1, 1, 1, "VALID"),
        (1, 7, 1, 12, "SAME"),
        (1, 10, 5, 1, "VALID"),
        (1, 3, 1, 400, "SAME"),
        (3, 4, 2, 1, "SAME"),
    ]:
        m = Model()
        x = m.input(rng.integers(-3, 4, [2, 1, 1001, 40]).astype("f4"))
        taps = rng.integers(-3, 4, [70, height, size, 40]).astype("f4")
        window = {"stride_h": 1, "stride_w": stride, "dilation_w_factor": dilation}
        m.output(m.op("CONV_2D", x, taps, np.ones(70, "f4"), padding=padding, **window))
        cases.append(Case(m))
    for size, stride, padding in (16, 8, "SAME"), (5, 3, "VALID"), (2, 4, "SAME"):
        m = Model()
        x = m.input(rng.integers(-3, 4, [2, 1, 501, 40]).astype("f4"))
        taps = rng.integers(-3, 4, [9, 1, size, 40]).astype("f4")
        shape = [2, 1, 501 * stride + (size - stride) * (padding == "VALID"), 9]
        window = {"stride_h": 1, "stride_w": stride}
        operands = np.array(shape, "i4"), taps, x
        m.output(m.op("TRANSPOSE_CONV", *operands, dtype="FP32", padding=padding, **window))
        cases.append(Case(m))
    check(cases, [mode for mode in MODES if mode.name == "default"])
